-- How long an id is kept: as long as its message lives, and then until the retention is over. The
-- retention in force now decides, so setting one also frees the records that came before it.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local index = require("lib.index.index")
local queue = require("lib.queue")

local keys = queue.keys
local id_retention = {}

-- The head of a record, or nil if it has none. lib/index/index_record.lua describes records.
function id_retention.head(stored)
  return stored and stored:match("^[^\n]+") or nil
end

function id_retention.published_ms(stored)
  return tonumber((stored or ""):match("^%S+ (%d+)"))
end

-- A corrupt record never expires: it conflicts, rather than let its id be enqueued twice.
function id_retention.is_expired(stored, retention)
  local published = retention > 0 and id_retention.published_ms(stored)
  return published and published + retention <= clock.ms or false
end

-- Whether a record names the place of a message.
function id_retention.has_place(stored)
  return stored:find("\n[^=]") ~= nil
end

-- Returns a function that tells if another client has taken the message with an id and a number: so
-- many messages were pushed after it that they fill the list. That much needs only a producer's
-- rights. A caller who may read the list also checks its front, in case `gaps` was lost.
local function judge_by_length(length)
  local pending_front = require("lib.index.pending_front")
  local is_allowed = require("lib.util.is_allowed")
  local pending_numbers = require("lib.index.pending_numbers")
  local back, front = pending_numbers.counter(index.BACK), pending_numbers.counter(index.FRONT)
  local was_empty = length == index.drawn_back + index.drawn_front
  local may_count = not pending_numbers.is_renumbering() and pending_numbers.may_count()
  local may_read = is_allowed("LLEN", keys.pending) and is_allowed("LINDEX", keys.pending, "0")
  pending_front.forget()
  return function(id, number)
    if pending_numbers.is_front(number) then
      return was_empty and index.FIRST_FRONT - number <= front - index.drawn_front
    elseif was_empty then
      return number <= back - index.drawn_back
    end
    return may_count and pending_numbers.between(number, back) >= length
      and (not may_read or pending_front.is_past(id, number) or not pending_front.read().first_number)
  end
end

-- Deletes expired records, and ends those whose message another client has taken from pending.
-- `length` is that list's, or nil. Returns whether another call is likely to find more.
function id_retention.prune(retention, count, length)
  local listed = length and (index.listed or tonumber(redis.call("HGET", keys.ids, index.LISTED)))
  local is_taken = listed and listed > length and judge_by_length(length)
  if retention == 0 and not is_taken then
    return false
  end
  local incremental_scan = require("lib.util.incremental_scan")
  local expired, taken, seen, is_complete = {}, {}, {}, index.is_complete()
  local has_wrapped = incremental_scan("ids", count, count, function(id, stored)
    if not id_retention.has_place(stored) then
      -- Until the migration ends, a record of format 1 or 2 may be that of a live message.
      local has_ended = is_complete or stored:find("\n", 1, true)
      expired[#expired + 1] = has_ended and id:byte() ~= 0 and id_retention.is_expired(stored, retention)
        and id or nil
    elseif is_taken and not seen[id] and #taken < bounds.COUNT then
      local index_record = require("lib.index.index_record")
      local number = index_record.first_number(index_record.parse(stored))
      taken[#taken + 1], seen[id] = number and is_taken(id, number) and id or nil, true
    end
  end)
  bounds.call("HDEL", keys.ids, expired)
  index.move(taken, "pending", nil, "ended", "gone")
  return #expired + #taken > 0 or has_wrapped
end

-- Ends the places of a record whose messages are not there any more.
function id_retention.clear_places(id, record)
  for _, place in ipairs(record.places) do
    index.move({ id }, place.part, { place.handle }, "ended", "gone")
  end
end

return id_retention
