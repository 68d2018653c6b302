-- Makes the earliest delayed message due now, if no message is pending and no claim has a lease. It
-- also resets the rate limit. So a test does not have to wait for either.
--
-- Used by  `qctl.testing`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     None.
-- Reply    None.
-- Cost     O(log n).
-- Repeat   Safe. A repeat skips no other delay until that message has run.
local clock = require("lib.util.clock")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys

queue.open("pending", "leases", "delayed")

redis.call("HDEL", redis_keys.meta, "rate_at")
local token = redis.call("ZRANGE", redis_keys.delayed, 0, 0)[1]
if token and redis.call("LLEN", redis_keys.pending) == 0
  and redis.call("ZCOUNT", redis_keys.leases, "-inf", "(+inf") == 0 then
  redis.call("ZADD", redis_keys.delayed, "LT", clock.ms_text, token)
  pending.wake()
end
