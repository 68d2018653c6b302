-- The ordering key of an envelope, or nil. It counts only where qctl writes it: fourth.
return function(text)
  local key = text:match('^{"pid":"[^"]*","queue":"[^"]*","timestamp":%d+,"order_key":"([^"\\]+)",')
  local head = not key and text:sub(1, 4096)
  if head and head:find('"order_key":', 1, true) then
    local first, after = head:gsub("\\.", "__")
      :match('^{"pid":"[^"]*","queue":"[^"]*","timestamp":%d+,"order_key":()"[^"]+"(),')
    local ok, decoded = pcall(cjson.decode, first and head:sub(first, after - 1))
    key = ok and decoded
  end
  return key and not key:find("[%z\1-\31]") and key or nil
end
