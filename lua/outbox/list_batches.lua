-- Lists the queues that the outbox has batches for, or the first batches for one of them. So a
-- delivery never reads what waits for another queue. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   "" for the queues; or a queue's name, and the token to start after
-- Reply  whether every batch is in `routes` (0|1); the highest number of a token; up to 1,000
--        names, or pairs of token and head (see lib/transfer/outbox.lua; "" if the batch is gone)
-- Cost   O(log n) for each that it lists
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

local keys = queue.keys
local to = ARGV[1]

queue.open()
queue.expect(keys.outbox, "hash")
queue.expect(keys.routes, "zset")

local found = {}
if to == "" then
  local member = redis.call("ZRANGE", keys.routes, 0, 0)[1]
  while member and #found < bounds.COUNT do
    found[#found + 1] = member:match("^[^\t]*")
    member = redis.call("ZRANGE", keys.routes, "(" .. found[#found] .. "\n", "+", "BYLEX",
      "LIMIT", 0, 1)[1]
  end
else
  for _, member in ipairs(redis.call("ZRANGE", keys.routes, "(" .. to .. "\t" .. ARGV[2],
    "(" .. to .. "\n", "BYLEX", "LIMIT", 0, bounds.COUNT)) do
    local token = member:sub(#to + 2)
    found[#found + 1], found[#found + 2] = token, redis.call("HGET", keys.outbox, token) or ""
  end
end
local batches = math.floor(redis.call("HLEN", keys.outbox) / 2) - 1
return {
  redis.call("ZCARD", keys.routes) >= batches and 1 or 0,
  redis.call("HGET", keys.outbox, "last") or "", found,
}
