-- Reads the ordering key of an envelope. The member "order_key" counts only where qctl writes it:
-- in fourth position, right after the timestamp.
local BEFORE_KEY = '^{"pid":"[^"]*","queue":"[^"]*","timestamp":%d+,"order_key":'
local PLAIN_KEY = BEFORE_KEY .. '"([^"\\%z\1-\31]+)",'
local ESCAPED_KEY = BEFORE_KEY .. '()"[^"]+"(),'

-- Returns the ordering key, or nil if there is none or it contains a control character.
return function(text)
  local ordering_key = text:match(PLAIN_KEY)
  local beginning = not ordering_key and text:sub(1, 4096)
  if beginning and beginning:find('"order_key":', 1, true) then
    -- The envelope has JSON escapes. Masking them keeps every position, and lets the pattern find
    -- the closing quotes.
    local first, after = beginning:gsub("\\.", "__"):match(ESCAPED_KEY)
    local ok, decoded = pcall(cjson.decode, first and beginning:sub(first, after - 1))
    ordering_key = ok and not decoded:find("[%z\1-\31]") and decoded
  end
  return ordering_key or nil
end
