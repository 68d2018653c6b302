-- The ordering key of an envelope, or nil. It counts only where qctl writes it: fourth.
local BEFORE = '^{"pid":"[^"]*","queue":"[^"]*","timestamp":%d+,"order_key":'
local PLAIN, ESCAPED = BEFORE .. '"([^"\\%z\1-\31]+)",', BEFORE .. '()"[^"]+"(),'

return function(text)
  local key = text:match(PLAIN)
  local head = not key and text:sub(1, 4096)
  if head and head:find('"order_key":', 1, true) then
    local first, after = head:gsub("\\.", "__"):match(ESCAPED)
    local ok, decoded = pcall(cjson.decode, first and head:sub(first, after - 1))
    key = ok and not decoded:find("[%z\1-\31]") and decoded
  end
  return key or nil
end
