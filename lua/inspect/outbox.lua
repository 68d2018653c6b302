-- Reads one transfer of the outbox (see lib/transfer/outbox.lua). It changes nothing.
--
-- Used by  `qctl export`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the transfer's token
-- Reply    Nil if the transfer is gone. Otherwise:
--          1  the transfer in MessagePack
--          2  the ids of its messages
-- Cost     O(transfer).
-- Repeat   Safe.
local outbox = require("lib.transfer.outbox")
local queue = require("lib.queue")

local token = ARGV[1]

queue.open()
queue.check_key_type(queue.redis_keys.outbox, "hash")

local packed_transfer = redis.call("HGET", queue.redis_keys.outbox, token .. outbox.TRANSFER_SUFFIX)
if not packed_transfer then
  return nil
end
local transfer = cmsgpack.unpack(packed_transfer)
local ids = {}
-- A hand-on has `flat`, in which every third value is an id. A move has `messages`.
for i = 1, #(transfer.flat or {}), 3 do
  ids[#ids + 1] = transfer.flat[i]
end
for _, message in ipairs(transfer.messages or {}) do
  ids[#ids + 1] = message.id
end
return { packed_transfer, ids }
