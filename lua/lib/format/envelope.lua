-- Reads envelopes. The usual layout needs no decoding, which takes longer than the rest of a claim.
local envelope = {}

local function spent(attempts)
  return type(attempts) == "number" and attempts >= 1 and math.floor(math.min(attempts, 1e9)) or 0
end

-- Returns the id, the attempts spent and the timestamp, or nil if the text is unreadable. The
-- fourth result is whether members such as ready_at may follow the payload.
function envelope.read(text)
  local id, timestamp = text:match('^{"pid":"([^"\\]+)","queue":"[^"]*","timestamp":(%d+),"')
  if id then
    if text:find('"attempts"', 1, true) then
      local attempt_fields = require("lib.format.attempt_fields")
      local _, attempts = attempt_fields.split(text)
      if attempts then
        return id, spent(attempts), timestamp, true
      end
    else
      local before_end, last = text:byte(-2, -1)
      if last == 125 then
        local ends_with_payload = before_end == 125 or before_end == 93 -- "}" or "]"
        return id, 0, timestamp, not ends_with_payload
      end
    end
  end
  local decode_envelope = require("lib.format.decode_envelope")
  local fields = decode_envelope(text)
  if fields and type(fields.pid) == "string" and fields.pid ~= "" and fields.payload ~= nil then
    return fields.pid, spent(fields.attempts), fields.timestamp, true
  end
end

-- Written by PHP's igbinary codec: healthy, but not for qctl to read.
function envelope.is_igbinary(text)
  return text:sub(1, 4) == "\0\0\0\2"
end

return envelope
