-- Reads and writes the members "attempts" and "rejected_attempt" at the end of an envelope.
--
-- The functions splice the envelope's text, because re-encoding the JSON would round its numbers.
local attempt_fields = {}

local REJECTED_TAIL = ',"rejected_attempt":%d,"attempts":%d}'

-- Whether the byte is JSON white space: a space, a line feed, a carriage return or a tab.
local function is_space(byte)
  return byte == 32 or byte == 10 or byte == 13 or byte == 9
end

-- Finds where an "attempts" member belongs. Returns nil if the text does not end like a JSON
-- object. Otherwise returns:
--   1  the position of the last byte before a final "attempts" member, or else before the closing
--      brace
--   2  the value of that member, or nil
--   3  true in the usual case: the text ends with the brace, and has no "attempts" near its end
function attempt_fields.find_tail(text)
  local CLOSING_BRACE = 125
  local last = #text
  if text:byte(last) == CLOSING_BRACE and not text:find('"attempts"', -32, true) then
    return last - 1, nil, true
  end
  while is_space(text:byte(last)) do
    last = last - 1
  end
  if text:byte(last) ~= CLOSING_BRACE then
    return nil
  end
  local tail_start = math.max(1, last - 31)
  local tail = text:sub(tail_start, last)
  local match_start, _, attempts = tail:find(',%s*"attempts"%s*:%s*(%d+)%s*}$')
  if match_start then
    return tail_start + match_start - 2, tonumber(attempts)
  end
  return last - 1
end

-- Returns the envelope with its "attempts" set. An earlier "attempts" elsewhere in the text can
-- stay, because every reader takes the last. `was_rejected` records that this attempt ended in a
-- reject, and so did not kill its worker.
function attempt_fields.with_attempts(text, attempts, was_rejected)
  local body_end, _, has_no_attempts = attempt_fields.find_tail(text)
  if not body_end then
    return text
  elseif has_no_attempts and attempts == 1 and not was_rejected then
    return text:sub(1, body_end) .. ',"attempts":1}'
  end
  local tail = text:sub(math.max(1, body_end - 31), body_end)
  local old_rejected = tail:match(',"rejected_attempt":%d+$')
  return text:sub(1, body_end - #(old_rejected or ""))
    .. string.format(was_rejected and REJECTED_TAIL or ',"attempts":%d}', attempts, attempts)
end

-- Whether the envelope records that its latest attempt, number `attempts`, ended in a reject.
function attempt_fields.was_rejected(text, attempts)
  local tail = string.format(REJECTED_TAIL, attempts, attempts)
  return text:sub(-#tail) == tail
end

return attempt_fields
