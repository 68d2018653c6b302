-- Reads envelopes, and changes their last members without re-encoding anything.
local envelope = {}

local USUAL_HEAD = '^{"pid":"([^"]+)","queue":"[^"]*","timestamp":(%d+),"'
local REJECTED_TAIL = ',"rejected_attempt":%d,"attempts":%d}'
local MAX_ATTEMPTS = 1e9
local DECODED_WHOLE = 1024 -- bytes

local function is_space(byte)
  return byte == 32 or byte == 10 or byte == 13 or byte == 9
end

-- Returns where the text ends before the closing brace or a final attempts member, and that
-- member's value. Returns nil if the text does not end as an object does, and thirdly true for the
-- usual end, at which no attempt has left a mark.
local function split_tail(text)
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

envelope.split_tail = split_tail

local function spent(attempts)
  if type(attempts) == "number" and attempts >= 1 then
    return math.floor(math.min(attempts, MAX_ATTEMPTS))
  end
  return 0
end

-- The usual layout needs no decoding, which would take longer than the rest of a claim.
local function read_usual(text)
  local id, timestamp = text:match(USUAL_HEAD)
  if not id or id:find("\\", 1, true) then
    return nil
  elseif not text:find('"attempts"', 1, true) then
    return text:byte(-1) == 125 and id, 0, timestamp
  end
  local _, attempts = split_tail(text)
  return attempts and id, spent(attempts), timestamp
end

local function decode(text)
  local ok, fields = pcall(cjson.decode, text)
  return ok and type(fields) == "table" and fields or nil
end

-- The members before and after the payload, which is left for the client to judge: cjson takes a
-- second on 16 MiB. A piece that begins or ends inside the payload does not decode.
local function decode_ends(text)
  local head, tail = text:sub(1, 8192):match('^.-[{,]%s*"payload"%s*:'), text:sub(-1024)
  local fields = head and split_tail(text) and decode(head .. "0}")
  for _, name in ipairs(fields and { "pid", "timestamp", "attempts" } or {}) do
    local rest = tail:match('^.*,%s*("' .. name .. '"%s*:.*)')
    fields[name] = (rest and decode("{" .. rest) or fields)[name]
  end
  return fields and fields.pid ~= nil and fields
end

-- Returns the id, the attempts spent and the timestamp, or nil if the text is unreadable.
function envelope.read(text)
  local id, attempts, timestamp = read_usual(text)
  if id then
    return id, attempts, timestamp
  end
  local fields = #text > DECODED_WHOLE and decode_ends(text) or decode(text)
  if fields and type(fields.pid) == "string" and fields.pid ~= "" and fields.payload ~= nil then
    return fields.pid, spent(fields.attempts), fields.timestamp
  end
end

-- Of two attempts members every reader takes the last, so appending one is enough. `rejected`
-- notes that this attempt ended in a reject, and so not in the death of its worker.
function envelope.with_attempts(text, attempts, rejected)
  local body_end, _, is_unmarked = split_tail(text)
  if not body_end then
    return text
  elseif is_unmarked and attempts == 1 and not rejected then
    return text:sub(1, body_end) .. ',"attempts":1}'
  end
  local old_note = text:sub(math.max(1, body_end - 31), body_end):match(',"rejected_attempt":%d+$')
  return text:sub(1, body_end - #(old_note or ""))
    .. string.format(rejected and REJECTED_TAIL or ',"attempts":%d}', attempts, attempts)
end

-- Whether the latest of its attempts is known to have ended in a reject.
function envelope.was_rejected(text, attempts)
  local tail = string.format(REJECTED_TAIL, attempts, attempts)
  return text:sub(-#tail) == tail
end

-- Written by PHP's igbinary codec: healthy, but not for qctl to read.
function envelope.is_igbinary(text)
  return text:sub(1, 4) == "\0\0\0\2"
end

return envelope
