-- Lists the target queues that the outbox has transfers for, or the transfers for one target. So
-- forwarding to one queue never reads the transfers for another. It changes nothing.
--
-- Used by  The forwarder, before outbox/receive.lua.
-- KEYS     The source queue's Redis keys (see lib/queue.lua).
-- ARGV     1  a target queue's name, or "" to list the targets
--          2  the token to start after, or ""
-- Reply    1  whether every transfer is in `routes` (0|1). If not, run outbox/add_routes.lua
--          2  the highest number of any token, or ""
--          3  up to 1,000 targets, or a flat list of token and header for up to 1,000 transfers.
--             The header (see lib/transfer/outbox.lua) is "" if the transfer is gone
-- Cost     O(log n) for each item listed.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local target = ARGV[1]
local after_token = ARGV[2]

queue.open()
queue.check_key_type(redis_keys.outbox, "hash")
queue.check_key_type(redis_keys.routes, "zset")

local items = {}
if target == "" then
  local route = redis.call("ZRANGE", redis_keys.routes, 0, 0)[1]
  while route and #items < bounds.COUNT do
    items[#items + 1] = route:match("^[^\t]*")
    route = redis.call("ZRANGE", redis_keys.routes, "(" .. items[#items] .. "\n", "+", "BYLEX",
      "LIMIT", 0, 1)[1]
  end
else
  local routes = redis.call("ZRANGE", redis_keys.routes, "(" .. target .. "\t" .. after_token,
    "(" .. target .. "\n", "BYLEX", "LIMIT", 0, bounds.COUNT)
  for _, route in ipairs(routes) do
    local token = route:sub(#target + 2)
    items[#items + 1], items[#items + 2] = token, redis.call("HGET", redis_keys.outbox, token) or ""
  end
end
-- The outbox has two fields for each transfer, and the two fields `last` and `count`.
local transfer_count = math.floor(redis.call("HLEN", redis_keys.outbox) / 2) - 1
return {
  redis.call("ZCARD", redis_keys.routes) >= transfer_count and 1 or 0,
  redis.call("HGET", redis_keys.outbox, "last") or "", items,
}
