-- Step 4 of a hand-on or a move (see lib/transfer/outbox.lua), on the target queue. It notes that
-- the source queue has deleted these transfers, so that their tokens in `arrived` can expire.
--
-- Used by  The forwarder, after outbox/remove_delivered.lua.
-- KEYS     The target queue's Redis keys (see lib/queue.lua).
-- ARGV     1...  the transfers' tokens
-- Reply    None.
-- Cost     O(tokens), which the caller bounds.
-- Repeat   Safe.
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local arrived = queue.redis_keys.arrived
local tokens = ARGV

queue.open()
queue.check_key_type(arrived, "zset")

queue.run_even_if_full()
for _, token in ipairs(tokens) do
  if queue.stored_version then
    redis.call("ZADD", arrived, "XX", clock.ms_text, token)
  else -- this queue has been deleted since, so none of its Redis keys should remain
    redis.call("ZREM", arrived, token)
  end
end
