-- Parses and formats the text of an id's record in the index.
--
-- The first line is "FINGERPRINT PUBLISHED_MS". It is empty for a message that was not published
-- under its id, and such a record is deleted when its message ends. A record of format 1 or 2 has
-- only a first line.
--
-- The first line may end with a space and a tag: "#NUMBER" for a message of that batch, or "@" for
-- a message of a schedule.
--
-- Each further line is one character and a value. Each live message has a line for its location:
--   p     its number in the pending list
--   b     its order entry without the id, if it waits as a successor
--   d     its token, if it is delayed
--   c     its receipt, if it is claimed
--   f, q  its entry id in the stream `failed` or `quarantine`
-- A line that begins with "=" has the final state: done, cancelled, purged, moved or gone. A space
-- and a detail may follow.
local index_record = {}

local PART_OF_LETTER = {
  p = "pending", b = "followers", d = "delayed", c = "claimed", f = "failed", q = "quarantine",
}

-- Returns a table with the `first_line`, the `locations` and any `final_state`. Each location has a
-- `part`, a `letter` and a `handle`. A missing record parses as an empty one.
function index_record.parse(record_text)
  local record = { first_line = (record_text or ""):match("^[^\n]*"), locations = {} }
  for letter, handle in (record_text or ""):gmatch("\n(.)([^\n]*)") do
    if letter == "=" then
      record.final_state = handle
    elseif PART_OF_LETTER[letter] then
      record.locations[#record.locations + 1] = {
        part = PART_OF_LETTER[letter], letter = letter, handle = handle,
      }
    end
  end
  return record
end

-- Returns the record's text, or false if the record is to be deleted.
function index_record.format(record)
  local lines = { record.first_line }
  for _, location in ipairs(record.locations) do
    lines[#lines + 1] = location.letter .. location.handle
  end
  if record.first_line == "" and #lines == 1 then
    return false
  end
  lines[#lines + 1] = record.final_state and "=" .. record.final_state
  return table.concat(lines, "\n")
end

-- Returns the record's lowest number in pending, and the position of that location in
-- `record.locations`. Returns nil if none of its messages is pending.
function index_record.lowest_number(record)
  local lowest, position
  for i, location in ipairs(record.locations) do
    local number = location.part == "pending" and tonumber(location.handle)
    if number and (not lowest or number < lowest) then
      lowest = number
      position = i
    end
  end
  return lowest, position
end

-- Applies one move to a record. `from_start` and `to_start` are each a line feed and a line's first
-- character. Returns the new text as `format` does, and the number that the message had in pending,
-- if any.
function index_record.move(record_text, from_start, old_handle, to_start, new_handle)
  local from_letter = from_start and from_start:sub(2)
  local to_letter = to_start:sub(2)
  local record = index_record.parse(record_text)
  local number = nil
  local position = nil
  if from_letter == "p" then
    number, position = index_record.lowest_number(record)
  else
    for i, location in ipairs(record.locations) do
      if location.letter == from_letter and location.handle == old_handle then
        position = i
      end
    end
  end
  if position then
    table.remove(record.locations, position)
  end
  -- A handed-on message that conflicts with a finished message is quarantined under the same id.
  -- The id stays done, unless the quarantined message is retried.
  local stays_done = (record.final_state or ""):find("^done")
    and (from_letter == "q" and to_letter == "=" or to_letter == "q")
  if to_letter ~= "=" then
    record.locations[#record.locations + 1] = { letter = to_letter, handle = new_handle }
    record.final_state = (position or stays_done) and record.final_state or nil
  elseif not (stays_done or new_handle == "gone" and record.final_state) then
    record.final_state = new_handle
  end
  return index_record.format(record), number
end

return index_record
