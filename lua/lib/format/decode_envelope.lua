-- The members of an envelope in any layout, or nil if it is no JSON object.
local attempt_fields = require("lib.format.attempt_fields")

local DECODED_WHOLE = 1024 -- bytes

local function decode(text)
  local ok, fields = pcall(cjson.decode, text)
  return ok and type(fields) == "table" and fields or nil
end

-- The members before and after the payload, which is left for the client to judge: cjson takes a
-- second on 16 MiB. A piece that begins or ends inside the payload does not decode.
local function decode_ends(text)
  local head, last = text:sub(1, 8192):match('^.-[{,]%s*"payload"%s*:'), text:sub(-1024)
  local fields = head and attempt_fields.split(text) and decode(head .. "0}")
  for _, name in ipairs(fields and { "pid", "timestamp", "attempts" } or {}) do
    local rest = last:match('^.*,%s*("' .. name .. '"%s*:.*)')
    fields[name] = (rest and decode("{" .. rest) or fields)[name]
  end
  return fields and fields.pid ~= nil and fields
end

return function(text)
  return #text > DECODED_WHOLE and decode_ends(text) or decode(text)
end
