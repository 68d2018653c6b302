-- Reads and writes the member "ready_at" of an envelope: the second at which the message became
-- runnable after a delay, a retry or a long claim. A message's age counts from then.
local attempt_fields = require("lib.format.attempt_fields")
local clock = require("lib.util.clock")
local envelope = require("lib.format.envelope")

local ready_at = {}
local a_minute_ago -- in ms, as text. Computed on first use

-- Returns the envelope with "ready_at" set, just before any attempt members. An unreadable envelope
-- is returned unchanged.
function ready_at.set(text, seconds)
  local body_end = envelope.read(text) and attempt_fields.find_tail(text)
  if not body_end then
    return text
  end
  local tail = text:sub(math.max(1, body_end - 63), body_end)
  local rejected = tail:match(',"rejected_attempt":%d+$') or ""
  local old_ready_at = tail:sub(1, #tail - #rejected):match(',"ready_at":%d+$') or ""
  return text:sub(1, body_end - #rejected - #old_ready_at)
    .. string.format(',"ready_at":%.0f', seconds) .. text:sub(body_end - #rejected + 1)
end

-- Returns the envelope for a message that goes back to pending from a claim. After a claim of a
-- minute or more, "ready_at" is set to now, so that the job's run time does not count as waiting.
function ready_at.after_claim(text, receipt)
  -- A receipt begins with the time of its claim, so an earlier receipt sorts first.
  a_minute_ago = a_minute_ago or clock.digits(clock.ms - 60000)
  return receipt < a_minute_ago and ready_at.set(text, clock.seconds_text) or text
end

-- Returns "ready_at" in seconds, or nil.
function ready_at.read(text)
  return tonumber(text:sub(-128):match('^.*,"ready_at":(%d+)[%w_":,%s]*}%s*$'))
end

return ready_at
