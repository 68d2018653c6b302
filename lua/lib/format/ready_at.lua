-- The member ready_at of an envelope: the second from which a message that had to wait could run.
local clock = require("lib.util.clock")
local envelope = require("lib.format.envelope")
local attempt_fields = require("lib.format.attempt_fields")

local ready_at = {}

-- It goes ahead of the attempts.
function ready_at.note(text, seconds)
  local body_end = envelope.read(text) and attempt_fields.split(text)
  if not body_end then
    return text
  end
  local last = text:sub(math.max(1, body_end - 63), body_end)
  local rejected = last:match(',"rejected_attempt":%d+$') or ""
  local old_note = last:sub(1, #last - #rejected):match(',"ready_at":%d+$') or ""
  return text:sub(1, body_end - #rejected - #old_note)
    .. string.format(',"ready_at":%.0f', seconds) .. text:sub(body_end - #rejected + 1)
end

-- For a message that returns from a claim. The time of a long job must not count as waiting.
function ready_at.after_claim(text, receipt)
  local is_long = clock.ms - (tonumber(receipt:sub(1, 13)) or clock.ms) >= 60000
  return is_long and ready_at.note(text, clock.seconds) or text
end

function ready_at.read(text)
  return tonumber(text:sub(-128):match('^.*,"ready_at":(%d+)[%w_":,%s]*}%s*$'))
end

return ready_at
