-- Moves failed or quarantined messages to the back of pending, with their attempts reset. Delayed
-- ones go there as if they were due.
--
-- KEYS   the queue's
-- ARGV   the operator; "failed", "quarantine" or "delayed"; entry ids or tokens
-- Reply  for each that it handled, 1 if it moved and 0 if it was gone
-- Cost   O(entries), bounded
-- Repeat safe
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local envelope = require("lib.envelope")
local history = require("lib.history")
local marks = require("lib.marks")
local order = require("lib.order")
local pending = require("lib.pending")
local places = require("lib.places")
local queue = require("lib.queue")
local ready = require("lib.ready")

local operator, part, handles = ARGV[1], ARGV[2], bounds.arguments(3)

queue.open("pending", part)
if part == "delayed" then
  queue.need("waiting", "quarantine")
end

queue.run_even_if_full()
local results, moved, bytes = {}, {}, 0
for i, handle in ipairs(handles) do
  local message = places.read(part, handle)
  results[i] = message and 1 or 0
  if message then
    local text = message.envelope
    local id, spent = envelope.read(text)
    if part == "delayed" then
      message.id, message.attempt = id, (spent or 0) + 1
      delayed.promote({ handle })
    else
      text = id and spent > 0 and marks.with_attempts(text, 0) or text
      text = ready.note(text, clock.seconds)
      if not (queue.orders and order.resume(message, text)) then
        pending.push({ text })
      end
      places.remove(part, { message })
    end
    moved[#moved + 1], bytes = message, bytes + #text
  end
  if bytes >= bounds.BYTES then
    break
  end
end
queue.count("retried", #moved)
history("retried", moved, "it was " .. (part == "quarantine" and "quarantined" or part), operator)
return results
