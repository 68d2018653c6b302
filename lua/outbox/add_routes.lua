-- Adds batches to `routes`: those of format 1 or 2, or all after that key was lost.
--
-- KEYS   the queue's
-- ARGV   tokens
-- Reply  none
-- Cost   O(tokens), which the caller bounds
-- Repeat safe
local queue = require("lib.queue")

local keys = queue.keys

queue.open()
queue.expect(keys.outbox, "hash")
queue.expect(keys.routes, "zset")

queue.run_even_if_full()
for _, token in ipairs(ARGV) do
  local to = (redis.call("HGET", keys.outbox, token) or ""):match("[^\t]+$")
  if to then
    queue.stamp()
    redis.call("ZADD", keys.routes, 0, to .. "\t" .. token)
  end
end
