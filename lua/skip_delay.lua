-- For tests: makes the earliest delayed message due now, once nothing else is left to run.
-- It also refills the queue's rate.
--
-- KEYS   the queue's
-- Reply  none
-- Cost   O(log n)
-- Repeat safe: it does nothing until that message has run
local clock = require("lib.util.clock")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

local keys = queue.keys

queue.open("pending", "leases", "delayed")

redis.call("HDEL", keys.meta, "rate_at")
local token = redis.call("ZRANGE", keys.delayed, 0, 0)[1]
if token and redis.call("LLEN", keys.pending) == 0
  and redis.call("ZCOUNT", keys.leases, "-inf", "(+inf") == 0 then
  redis.call("ZADD", keys.delayed, "LT", clock.now, token)
  pending.wake()
end
