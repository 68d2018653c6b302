-- Moves failed or quarantined messages to the back of pending, with their attempts reset. Delayed
-- messages are moved to pending as if they were due.
--
-- Used by  `qctl retry`, and `qctl rescue` of a qctl queue's failed messages.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the operator
--          2     the part: "failed", "quarantine" or "delayed"
--          3...  the handles: stream entry ids, or tokens of delayed messages
-- Reply    A number for each handle that was handled: 1 if its message was moved, or 0 if it was
--          gone.
-- Cost     O(messages), bounded.
-- Repeat   Safe.
local attempt_fields = require("lib.format.attempt_fields")
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local delayed = require("lib.states.delayed")
local envelope = require("lib.format.envelope")
local locations = require("lib.states.locations")
local ordering = require("lib.ordering.ordering")
local pending = require("lib.states.pending")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")
local record_event = require("lib.history.record_event")

local operator = ARGV[1]
local part = ARGV[2]
local handles = bounds.arguments(3)

queue.open("pending", part)
if part == "delayed" then
  queue.check_types("waiting", "quarantine")
end

queue.run_even_if_full()
local results = {}
local is_seen = {}
local moved = {}
local runnable = {}
local tokens = {}
local bytes = 0
for i, handle in ipairs(handles) do
  local message = not is_seen[handle] and locations.read(part, handle)
  results[i] = message and 1 or 0
  is_seen[handle] = true
  if message and part == "delayed" then
    tokens[#tokens + 1] = handle
  elseif message then
    local id, attempts_spent = envelope.read(message.envelope)
    local envelope_text = id and attempts_spent > 0
      and attempt_fields.with_attempts(message.envelope, 0) or message.envelope
    message.envelope = ready_at.set(envelope_text, clock.seconds_text)
    if not (queue.uses_ordering and ordering.retry_dead_letter(message)) then
      runnable[#runnable + 1] = message
    end
  end
  moved[#moved + 1] = message or nil
  bytes = bytes + (message and #message.envelope or 0)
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
queue.add_to_counter("retried", #moved)
local old_state = part == "quarantine" and "quarantined" or part
record_event("retried", moved, "it was " .. old_state, operator)
return results
