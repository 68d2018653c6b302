-- Reads one batch of the outbox (see lib/transfer/outbox.lua). It changes nothing.
--
-- Used by  `qctl export`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the batch's token
-- Reply    Nil if the batch is gone. Otherwise:
--          1  the batch in MessagePack
--          2  the ids of its messages
-- Cost     O(batch).
-- Repeat   Safe.
local outbox = require("lib.transfer.outbox")
local queue = require("lib.queue")

local token = ARGV[1]

queue.open()
queue.check_key_type(queue.redis_keys.outbox, "hash")

local packed_batch = redis.call("HGET", queue.redis_keys.outbox, token .. outbox.BATCH_SUFFIX)
if not packed_batch then
  return nil
end
local batch = cmsgpack.unpack(packed_batch)
local ids = {}
-- A hand-on has `flat`, in which every third value is an id. A move has `messages`.
for i = 1, #(batch.flat or {}), 3 do
  ids[#ids + 1] = batch.flat[i]
end
for _, message in ipairs(batch.messages or {}) do
  ids[#ids + 1] = message.id
end
return { packed_batch, ids }
