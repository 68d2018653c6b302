-- The marks that attempts leave at the end of an envelope. They change with no re-encoding.
local attempt_fields = {}

local REJECTED = ',"rejected_attempt":%d,"attempts":%d}'

local function is_space(byte)
  return byte == 32 or byte == 10 or byte == 13 or byte == 9
end

-- Returns where the text ends before the closing brace or a final attempts member, and that
-- member's value. Returns nil if the text does not end as an object does, and thirdly true for the
-- usual end, at which no attempt has left a mark.
function attempt_fields.split(text)
  local last = #text
  if text:byte(last) == 125 and not text:find('"attempts"', -32, true) then
    return last - 1, nil, true
  end
  while is_space(text:byte(last)) do
    last = last - 1
  end
  if text:byte(last) ~= 125 then
    return nil
  end
  local from = math.max(1, last - 31)
  local at, _, attempts = text:sub(from, last):find(',%s*"attempts"%s*:%s*(%d+)%s*}$')
  if at then
    return from + at - 2, tonumber(attempts)
  end
  return last - 1
end

-- Of two attempts members every reader takes the last, so appending one is enough. `rejected`
-- notes that this attempt ended in a reject, and so not in the death of its worker.
function attempt_fields.with_attempts(text, attempts, rejected)
  local body_end, _, is_unmarked = attempt_fields.split(text)
  if not body_end then
    return text
  elseif is_unmarked and attempts == 1 and not rejected then
    return text:sub(1, body_end) .. ',"attempts":1}'
  end
  local old_note = text:sub(math.max(1, body_end - 31), body_end):match(',"rejected_attempt":%d+$')
  return text:sub(1, body_end - #(old_note or ""))
    .. string.format(rejected and REJECTED or ',"attempts":%d}', attempts, attempts)
end

-- Whether the latest of its attempts is known to have ended in a reject.
function attempt_fields.was_rejected(text, attempts)
  local note = string.format(REJECTED, attempts, attempts)
  return text:sub(-#note) == note
end

return attempt_fields
