-- Lets go of batches that have arrived in their queue.
--
-- KEYS   the queue's
-- ARGV   their tokens
-- Reply  none
-- Cost   O(batches), which the caller bounds
-- Repeat safe
local outbox = require("lib.outbox")
local outcomes = require("lib.outcomes")
local queue = require("lib.queue")

local keys = queue.keys

queue.open()
queue.expect(keys.outbox, "hash")

for _, token in ipairs(ARGV) do
  local packed = queue.tracks and redis.call("HGET", keys.outbox, token .. outbox.MESSAGES)
  outbox.remove(token)
  for _, message in ipairs(packed and cmsgpack.unpack(packed).messages or {}) do
    outcomes.close(message.id, "moving", "moved")
  end
end
