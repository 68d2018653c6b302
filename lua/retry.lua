-- Moves failed or quarantined messages to the back of pending, with their attempts reset.
--
-- KEYS   the queue's
-- ARGV   "failed" or "quarantine", entry ids
-- Reply  for each entry handled, 1 if it moved and 0 if it was gone
-- Cost   O(entries), bounded
-- Repeat safe
local bounds = require("lib.bounds")
local envelope = require("lib.envelope")
local parked = require("lib.parked")
local pending = require("lib.pending")
local queue = require("lib.queue")

local part, entries = ARGV[1], bounds.arguments(2)
local stream = queue.keys[part]

queue.open("pending", part)

queue.run_even_if_full()
local results, moved, bytes = {}, 0, 0
for i, entry in ipairs(entries) do
  local message = parked.read(stream, entry, entry, 1)[1]
  results[i] = message and 1 or 0
  if message then
    local text = message.envelope
    local id, spent = envelope.read(text)
    pending.push({ id and spent > 0 and envelope.with_attempts(text, 0) or text })
    redis.call("XDEL", stream, entry)
    moved, bytes = moved + 1, bytes + #text
  end
  if bytes >= bounds.BYTES then
    break
  end
end
queue.count("retried", moved)
return results
