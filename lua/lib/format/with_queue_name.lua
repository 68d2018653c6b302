-- An envelope with another queue's name, which is given as JSON. One of another layout stays.

-- Where the JSON string ends whose text begins at `first`.
local function string_end(text, first)
  local at = text:find('["\\]', first)
  while at and text:byte(at) == 92 do
    at = text:find('["\\]', at + 2)
  end
  return at or #text
end

return function(text, name)
  local at = text:sub(1, 8) == '{"pid":"' and string_end(text, 9)
  if not at or text:sub(at + 1, at + 10) ~= ',"queue":"' then
    return text
  end
  return text:sub(1, at + 9) .. name .. text:sub(string_end(text, at + 11) + 1)
end
