-- Counts the work that a queue has left, with no more rights than a worker has. It changes nothing.
--
-- Used by  A worker, for its totals and its exit code.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     None.
-- Reply    1  whether the queue exists (0|1)
--          2  how many messages are pending (including successors), delayed, claimed or in the
--             outbox
--          3  how many claims have no lease
--          4  how many ordering keys are blocked
--          5  how many messages have ever failed
--          6  how many messages were ever quarantined
-- Cost     O(log n).
-- Repeat   Safe.
local order_entries = require("lib.ordering.order_entries")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys

queue.open("pending", "leases", "delayed")
queue.check_key_type(redis_keys.outbox, "hash")

local message_count = redis.call("LLEN", redis_keys.pending)
  + redis.call("ZCARD", redis_keys.delayed)
  + redis.call("ZCARD", redis_keys.leases)
  + (tonumber(redis.call("HGET", redis_keys.outbox, "count")) or 0)
local blocked_keys = 0
if queue.uses_ordering then
  message_count = message_count + redis.call("HLEN", redis_keys.followers)
  blocked_keys = order_entries.count_ordering_keys()
end
local counters = redis.call("HMGET", redis_keys.meta, "failed", "quarantined")
return {
  (queue.stored_version or message_count > 0) and 1 or 0,
  message_count,
  redis.call("ZCOUNT", redis_keys.leases, "+inf", "+inf"),
  blocked_keys,
  tonumber(counters[1]) or 0,
  tonumber(counters[2]) or 0,
}
