-- Lets go of a batch that has arrived in its queue.
--
-- KEYS   the queue's
-- ARGV   its token
-- Reply  none
-- Cost   O(1), and O(batch) on a queue that tracks
-- Repeat safe
local outbox = require("lib.outbox")
local outcomes = require("lib.outcomes")
local queue = require("lib.queue")

local keys, token = queue.keys, ARGV[1]

queue.open()
queue.expect(keys.outbox, "hash")

local packed = queue.tracks and redis.call("HGET", keys.outbox, token .. outbox.MESSAGES)
redis.call("HDEL", keys.outbox, token, token .. outbox.MESSAGES)
for _, message in ipairs(packed and cmsgpack.unpack(packed).messages or {}) do
  outcomes.close(message.id, "moving", "moved")
end
