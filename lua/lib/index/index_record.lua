-- The text of an id's record in the index.
--
-- The first line is the head: "FINGERPRINT PUBLISHED_MS", or nothing for a message that was not
-- published under its id. Such a record is deleted when its message ends.
--
-- Each further line is a letter and a handle. A line for each live message gives its place: "p" and
-- its number in pending, "b" and its ticket behind a key, "d" and its token, "c" and its receipt,
-- or "f" or "q" and its entry. A line "=" gives the ending: done, cancelled, purged, moved or gone,
-- perhaps with a space and a detail. A record of format 1 or 2 has only its head.
local index_record = {}

local PARTS = {
  p = "pending", b = "followers", d = "delayed", c = "claimed", f = "failed", q = "quarantine",
}

-- Returns a table with the `head`, the `places`, each a `part` and a `handle`, and any `ending`.
function index_record.parse(stored)
  local record = { head = (stored or ""):match("^[^\n]*"), places = {} }
  for letter, handle in (stored or ""):gmatch("\n(.)([^\n]*)") do
    if letter == "=" then
      record.ending = handle
    elseif PARTS[letter] then
      record.places[#record.places + 1] = { part = PARTS[letter], letter = letter, handle = handle }
    end
  end
  return record
end

-- Returns false for a record that is to be deleted.
function index_record.format(record)
  local lines = { record.head }
  for _, place in ipairs(record.places) do
    lines[#lines + 1] = place.letter .. place.handle
  end
  if record.head == "" and #lines == 1 then
    return false
  end
  lines[#lines + 1] = record.ending and "=" .. record.ending
  return table.concat(lines, "\n")
end

-- The lowest number that a record has in pending, and which of its places that is.
function index_record.first_number(record)
  local first, position
  for i, place in ipairs(record.places) do
    local number = place.part == "pending" and tonumber(place.handle)
    if number and (not first or number < first) then
      first, position = number, i
    end
  end
  return first, position
end

-- Returns the record's text after one move, and the number that the message had in pending, if any.
-- A mark is a line feed and a letter.
function index_record.move(stored, from_mark, old_handle, to_mark, new_handle)
  local from, to = from_mark and from_mark:sub(2), to_mark:sub(2)
  local record, number, position = index_record.parse(stored), nil, nil
  if from == "p" then
    number, position = index_record.first_number(record)
  else
    for i, place in ipairs(record.places) do
      position = place.letter == from and place.handle == old_handle and i or position
    end
  end
  if position then
    table.remove(record.places, position)
  end
  -- A hand-on that conflicts with a finished message is quarantined under that message's id. The id
  -- stays done unless the quarantined message is retried.
  local stays_done = (record.ending or ""):find("^done")
    and (from == "q" and to == "=" or to == "q")
  if to ~= "=" then
    record.places[#record.places + 1] = { letter = to, handle = new_handle }
    record.ending = (position or stays_done) and record.ending or nil
  elseif not (stays_done or new_handle == "gone" and record.ending) then
    record.ending = new_handle
  end
  return index_record.format(record), number
end

return index_record
