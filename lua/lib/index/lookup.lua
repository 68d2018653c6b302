-- Finds the messages of an id through the index. Nothing here writes.
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local lists = require("lib.util.lists")
local locations = require("lib.states.locations")
local pending_front = require("lib.index.pending_front")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

local lookup = {}

-- Returns the message at one location of this id's record, or nil if it is not there.
-- lib/states/locations.lua describes the message table.
function lookup.read_location(id, location)
  if location.part ~= "pending" then
    local handle = location.part == "followers" and location.handle .. id or location.handle
    return locations.read(location.part, handle)
  end
  local depth, envelope_text = pending_numbers.find(id, tonumber(location.handle) or 0)
  return depth and locations.from_envelope("pending", depth, envelope_text)
end

-- `record_text` is the id's stored record, or false if it has none. Returns:
--   1  the messages that were found
--   2  what the caller must scan to be sure of having all the id's messages: nil for nothing,
--      "pending" for that list, or "all" for every part
--   3  whether the record names a pending message that was not found, but may still be in the list
function lookup.find(id, record_text)
  local messages = {}
  local seen_handles = {}
  local window = pending_front.read()
  local scan_needed = nil
  local is_unlocated = false
  local is_complete = index.is_complete()
  -- Returns true if the message exists and was not found before.
  local function add(message)
    if message and not (message.part == "pending" and seen_handles[message.handle]) then
      messages[#messages + 1] = message
      seen_handles[message.handle] = true
      return true
    end
  end

  -- The window is cached, and this script may have shifted its entries since, so each is located
  -- again.
  for _, entry in ipairs(window.by_id[id] or {}) do
    local depth = lists.locate_near_front(queue.redis_keys.pending, entry.envelope, entry.handle)
    add(depth and locations.from_envelope("pending", depth, entry.envelope))
  end
  -- Each message from the window accounts for one pending location that adds nothing below.
  local unmatched_in_window = #messages
  for _, location in ipairs(index_record.parse(record_text).locations) do
    local is_found = add(lookup.read_location(id, location))
    if not is_found and location.part ~= "pending" then
      scan_needed = "all"
    elseif not is_found and unmatched_in_window > 0 then
      unmatched_in_window = unmatched_in_window - 1
    elseif not is_found then
      local was_consumed = pending_front.was_consumed(id, tonumber(location.handle) or 0)
        and is_complete
      is_unlocated = is_unlocated or not (was_consumed or window.has_whole_list)
      if not scan_needed and (is_unlocated or not window.is_accounted_for) then
        scan_needed = "pending"
      end
    end
  end
  -- A message that the record does not account for was pushed by another client, which may have
  -- pushed the same id again.
  if (#messages == 0 or unmatched_in_window > 0) and not window.is_accounted_for then
    scan_needed = scan_needed or "pending"
  end
  return messages, not is_complete and "all" or scan_needed, is_unlocated
end

return lookup
