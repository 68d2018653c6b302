-- Closes the case of a transfer that went missing with the outbox (see lib/transfer/outbox.lua).
-- The caller has asked the target queue whether it received the transfer. Messages that it did not
-- receive are counted as lost.
--
-- Used by  The forwarder, when outbox/remove_delivered.lua reports such a transfer.
-- KEYS     The source queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the field `outbox_vanished` of `meta`, as the caller has read it
--          2  how many of the transfer's messages never arrived
-- Reply    None.
-- Cost     O(1).
-- Repeat   Safe.
local queue = require("lib.queue")

local meta = queue.redis_keys.meta
local missing_transfer = ARGV[1]
local lost_count = tonumber(ARGV[2])

queue.open()

if redis.call("HGET", meta, "outbox_vanished") == missing_transfer then
  queue.run_even_if_full()
  queue.add_to_counter("outbox_lost", lost_count)
  redis.call("HDEL", meta, "outbox_vanished")
end
