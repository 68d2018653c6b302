-- Reads one batch of the outbox. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   its token
-- Reply  the batch in MessagePack and the ids of its messages, or nil if it is gone
-- Cost   O(batch)
local outbox = require("lib.transfer.outbox")
local queue = require("lib.queue")

queue.open()
queue.expect(queue.keys.outbox, "hash")

local packed = redis.call("HGET", queue.keys.outbox, ARGV[1] .. outbox.MESSAGES)
if not packed then
  return nil
end
local batch, ids = cmsgpack.unpack(packed), {}
for i = 1, #(batch.flat or {}), 3 do
  ids[#ids + 1] = batch.flat[i]
end
for _, message in ipairs(batch.messages or {}) do
  ids[#ids + 1] = message.id
end
return { packed, ids }
