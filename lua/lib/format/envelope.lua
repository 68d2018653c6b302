-- Reads the id, the attempts and the timestamp of an envelope.
--
-- An envelope in qctl's own layout is read with a pattern, because decoding its JSON would take
-- longer than all the rest of a claim.
local envelope = {}

-- Returns the value of an "attempts" member as a whole number from 0 to 1e9.
local function valid_attempts(attempts)
  return type(attempts) == "number" and attempts >= 1 and math.floor(math.min(attempts, 1e9)) or 0
end

-- Returns nil if the envelope is unreadable. Otherwise returns:
--   1  the id
--   2  the number of attempts spent
--   3  the timestamp, which another producer may have left out or given any type
--   4  whether members such as "ready_at" may follow the payload
function envelope.read(text)
  local id, timestamp = text:match('^{"pid":"([^"\\]+)","queue":"[^"]*","timestamp":(%d+),"')
  if id then
    if text:find('"attempts"', 1, true) then
      local attempt_fields = require("lib.format.attempt_fields")
      local _, attempts = attempt_fields.find_tail(text)
      if attempts then
        return id, valid_attempts(attempts), timestamp, true
      end
    else
      local CLOSING_BRACE, CLOSING_BRACKET = 125, 93
      local before_last, last = text:byte(-2, -1)
      if last == CLOSING_BRACE then
        local ends_with_payload = before_last == CLOSING_BRACE or before_last == CLOSING_BRACKET
        return id, 0, timestamp, not ends_with_payload
      end
    end
  end
  local decode_envelope = require("lib.format.decode_envelope")
  local fields = decode_envelope(text)
  if fields and type(fields.pid) == "string" and fields.pid ~= "" and fields.payload ~= nil then
    return fields.pid, valid_attempts(fields.attempts), fields.timestamp, true
  end
end

-- Whether PHP's igbinary codec wrote this entry. Such an entry is valid, but scripts cannot read
-- it.
function envelope.is_igbinary(text)
  return text:sub(1, 4) == "\0\0\0\2"
end

return envelope
