-- Finds the messages of an id through the index. Nothing here writes.
local pending_front = require("lib.index.pending_front")
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local lists = require("lib.util.lists")
local locations = require("lib.states.locations")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

local lookup = {}

-- The message at a place of this id's record, as lib/states/locations.lua reads it, or nil.
function lookup.at(id, place)
  if place.part ~= "pending" then
    return locations.read(place.part, place.part == "followers" and place.handle .. id or place.handle)
  end
  local depth, text = pending_numbers.find(id, tonumber(place.handle) or 0)
  return depth and locations.waiting("pending", depth, text)
end

-- Returns the messages, and what the caller has to scan in order to be sure that it has them all:
-- nil for nothing, "pending" for that list, or "all" for every part. Thirdly, whether the record
-- names a pending message that was not found, and may still be in the list.
function lookup.find(id, stored)
  local messages, depths, window = {}, {}, pending_front.read()
  local scan, is_unlocated, is_complete = nil, false, index.is_complete()
  local function add(message)
    if message and not (message.part == "pending" and depths[message.handle]) then
      messages[#messages + 1], depths[message.handle] = message, true
      return true
    end
  end

  for _, entry in ipairs(window.by_id[id] or {}) do -- this script may have shifted the entry since
    local depth = lists.near_front(queue.keys.pending, entry.envelope, entry.handle)
    add(depth and locations.waiting("pending", depth, entry.envelope))
  end
  local in_window = #messages
  for _, place in ipairs(index_record.parse(stored).places) do
    local is_found = add(lookup.at(id, place))
    if not is_found and place.part ~= "pending" then
      scan = "all"
    elseif not is_found and in_window > 0 then
      in_window = in_window - 1
    elseif not is_found then
      local is_past = pending_front.is_past(id, tonumber(place.handle) or 0) and is_complete
      is_unlocated = is_unlocated or not (is_past or window.has_all)
      scan = scan or (is_unlocated or not window.is_complete) and "pending" or nil
    end
  end
  -- Where another client has pushed this id once, it may have done so again.
  if (#messages == 0 or in_window > 0) and not window.is_complete then
    scan = scan or "pending"
  end
  return messages, not is_complete and "all" or scan, is_unlocated
end

return lookup
