-- Moves failed or quarantined messages to the back of pending, with their attempts reset. Delayed
-- ones go there as if they were due.
--
-- KEYS   the queue's
-- ARGV   the operator; "failed", "quarantine" or "delayed"; entry ids or tokens
-- Reply  for each that it handled, 1 if it moved and 0 if it was gone
-- Cost   O(entries), bounded
-- Repeat safe
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local delayed = require("lib.states.delayed")
local envelope = require("lib.format.envelope")
local record_event = require("lib.history.record_event")
local attempt_fields = require("lib.format.attempt_fields")
local ordering = require("lib.ordering.ordering")
local pending = require("lib.states.pending")
local locations = require("lib.states.locations")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")

local operator, part, handles = ARGV[1], ARGV[2], bounds.arguments(3)

queue.open("pending", part)
if part == "delayed" then
  queue.need("waiting", "quarantine")
end

queue.run_even_if_full()
local results, is_met, moved, runnable, tokens, bytes = {}, {}, {}, {}, {}, 0
for i, handle in ipairs(handles) do
  local message = not is_met[handle] and locations.read(part, handle)
  results[i], is_met[handle] = message and 1 or 0, true
  if message and part == "delayed" then
    tokens[#tokens + 1] = handle
  elseif message then
    local id, spent = envelope.read(message.envelope)
    local text = id and spent > 0 and attempt_fields.with_attempts(message.envelope, 0) or message.envelope
    message.envelope = ready_at.note(text, clock.seconds)
    if not (queue.orders and ordering.resume(message)) then
      runnable[#runnable + 1] = message
    end
  end
  moved[#moved + 1], bytes = message or nil, bytes + (message and #message.envelope or 0)
  if bytes >= bounds.BYTES then
    break
  end
end
if part == "delayed" then
  delayed.promote(tokens)
else
  pending.push(runnable)
  locations.remove(part, moved)
end
queue.count("retried", #moved)
record_event("retried", moved, "it was " .. (part == "quarantine" and "quarantined" or part), operator)
return results
