-- The slow way to read an envelope, for those that are not in qctl's own layout.
local attempt_fields = require("lib.format.attempt_fields")

local MAX_FULL_DECODE = 1024 -- bytes

-- Returns the decoded table, or nil if the text is not a JSON object or array.
local function decode(text)
  local ok, fields = pcall(cjson.decode, text)
  return ok and type(fields) == "table" and fields or nil
end

-- Decodes only the members before and after the payload, because cjson takes a second for 16 MiB.
-- The client checks the payload itself. A piece of text that begins or ends inside the payload is
-- not valid JSON, so the payload's own members are never mistaken for the envelope's. Returns nil
-- or false if no "pid" was found.
local function decode_ends(text)
  local before_payload = text:sub(1, 8192):match('^.-[{,]%s*"payload"%s*:')
  local tail = text:sub(-1024)
  local fields = before_payload and attempt_fields.find_tail(text)
    and decode(before_payload .. "0}")
  for _, name in ipairs(fields and { "pid", "timestamp", "attempts" } or {}) do
    local rest = tail:match('^.*,%s*("' .. name .. '"%s*:.*)')
    fields[name] = (rest and decode("{" .. rest) or fields)[name]
  end
  return fields and fields.pid ~= nil and fields
end

-- Returns the envelope's members as a table, or nil if the text is not a JSON object.
return function(text)
  return #text > MAX_FULL_DECODE and decode_ends(text) or decode(text)
end
