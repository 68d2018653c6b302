-- Adds transfers of the outbox to the sorted set `routes` (see lib/transfer/outbox.lua). That is
-- needed for transfers from format 1 or 2, and for all transfers after `routes` was lost.
--
-- Used by  The forwarder, when outbox/list_transfers.lua reports that routes are missing.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1...  the transfers' tokens
-- Reply    None.
-- Cost     O(tokens), which the caller bounds.
-- Repeat   Safe.
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local tokens = ARGV

queue.open()
queue.check_key_type(redis_keys.outbox, "hash")
queue.check_key_type(redis_keys.routes, "zset")

queue.run_even_if_full()
for _, token in ipairs(tokens) do
  -- The target queue is the last field of the transfer's header.
  local target = (redis.call("HGET", redis_keys.outbox, token) or ""):match("[^\t]+$")
  if target then
    queue.write_version()
    redis.call("ZADD", redis_keys.routes, 0, target .. "\t" .. token)
  end
end
