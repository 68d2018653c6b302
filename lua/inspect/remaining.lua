-- Counts what a queue has left to do, with no more rights than a worker has. Changes nothing.
--
-- KEYS   the queue's
-- Reply  whether it exists (0|1); its messages that are pending, delayed, claimed or in the outbox;
--        its claims without a lease; its blocked keys; how many messages have ever failed; how many
--        were ever quarantined
-- Cost   O(log n)
local queue = require("lib.queue")
local order_entries = require("lib.ordering.order_entries")

local keys = queue.keys

queue.open("pending", "leases", "delayed")
queue.expect(keys.outbox, "hash")

local messages = redis.call("LLEN", keys.pending) + redis.call("ZCARD", keys.delayed)
  + redis.call("ZCARD", keys.leases) + (tonumber(redis.call("HGET", keys.outbox, "count")) or 0)
local blocked_keys = 0
if queue.orders then
  messages, blocked_keys = messages + redis.call("HLEN", keys.followers), order_entries.counts()
end
local counters = redis.call("HMGET", keys.meta, "failed", "quarantined")
return {
  (queue.is_stamped or messages > 0) and 1 or 0, messages,
  redis.call("ZCOUNT", keys.leases, "+inf", "+inf"), blocked_keys,
  tonumber(counters[1]) or 0, tonumber(counters[2]) or 0,
}
