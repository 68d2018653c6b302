-- Changes the member "queue" of an envelope, for a message that is moved to another queue.

-- Returns the position of the closing quote of the JSON string whose content begins at `first`.
local function string_end(text, first)
  local BACKSLASH = 92
  local position = text:find('["\\]', first)
  while position and text:byte(position) == BACKSLASH do
    position = text:find('["\\]', position + 2)
  end
  return position or #text
end

-- Returns the envelope with the new queue name, which is given as a JSON string. An envelope that
-- does not begin with "pid" and "queue" is returned unchanged.
return function(text, name_json)
  local id_end = text:sub(1, 8) == '{"pid":"' and string_end(text, 9)
  if not id_end or text:sub(id_end + 1, id_end + 10) ~= ',"queue":"' then
    return text
  end
  return text:sub(1, id_end + 9) .. name_json .. text:sub(string_end(text, id_end + 11) + 1)
end
