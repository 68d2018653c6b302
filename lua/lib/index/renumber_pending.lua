-- The migration's work on the pending list. It gives every entry a new number, from back to front,
-- out of a range that the first step reserves.
--
-- Clients push and pop between the steps, so each step first has to find the boundary: the
-- renumbered entry that is nearest to the front.
local envelope = require("lib.format.envelope")
local index = require("lib.index.index")
local is_allowed = require("lib.util.is_allowed")
local lists = require("lib.util.lists")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

local pending_key = queue.redis_keys.pending

-- `foreign_count` is a lower bound on how many entries without a number are behind the boundary.
-- Returns:
--   1  how many entries are at or behind the boundary, or nil if the search has not reached it
--   2  the new `foreign_count`, or nil if the search ran past the front of the list
local function find_boundary(next_number, foreign_count, length, max_entries)
  local numbered = pending_numbers.count_behind(next_number)
  local passed = numbered + foreign_count
  if numbered == 0 then
    return 0, 0
  end
  for _ = 1, max_entries do
    if passed > length then
      return nil, nil
    end
    local id = envelope.read(lists.entry_at(pending_key, length - passed, length))
    local probed_number = pending_numbers.number_of(id)
    local numbers_left = probed_number and probed_number > next_number
      and pending_numbers.count_between(next_number, probed_number) - 1
    if numbers_left == 0 then
      return passed, passed - numbered
    end
    passed = passed + math.max(1, numbers_left or 1)
    if lists.is_over_budget() then
      break
    end
  end
  return nil, passed - numbered
end

-- Returns up to `count` entries, from `depth` towards the front. A worker with minimal ACL
-- permissions may not run LRANGE, so it reads one entry at a time, and fewer entries.
local function read_towards_front(depth, count, length)
  if depth >= 0 and is_allowed("LRANGE", pending_key, "1", "0") then
    return lists.read(pending_key, depth, count, -1)
  end
  local entries = {}
  while #entries < math.min(count, depth + 1) and (#entries == 0 or not lists.is_over_budget()) do
    entries[#entries + 1] = lists.entry_at(pending_key, depth - #entries, length)
  end
  return entries
end

-- Renumbers up to `max_entries` entries. Returns the next cursor, or false at the end.
--
-- The cursor is "" at first. After that it is five numbers, joined by spaces:
--   1  the next number to assign
--   2  the number just below the reserved range
--   3  the `foreign_count` of `find_boundary`
--   4  how many unreadable entries lie just in front of the boundary
--   5  whether the search for the boundary has been restarted (0|1)
return function(cursor, max_entries)
  local length = redis.call("LLEN", pending_key)
  local next_number, range_floor, foreign_count, unreadable_count, is_second_search =
    cursor:match("^(%d+) (%d+) (%d+) (%d+) ([01])$")
  if not next_number then
    -- The range also has room for entries that are pushed to the front during the migration.
    local reserved = 2 * length + max_entries
    next_number = index.add_to_counter(index.BACK_FIELD, reserved) or reserved
    range_floor = next_number - reserved
    foreign_count = 0
    unreadable_count = 0
  end
  next_number = tonumber(next_number)
  range_floor = tonumber(range_floor)
  unreadable_count = tonumber(unreadable_count)

  local boundary
  boundary, foreign_count = find_boundary(next_number, tonumber(foreign_count), length, max_entries)
  if not boundary then
    -- If the search ran past the front, there are two possible causes. Consumers may have taken
    -- every entry that had no number yet. Or an entry was removed, which made `foreign_count` too
    -- high. A second search from 0 shows which.
    local next_is_second = foreign_count and is_second_search or 1
    return (foreign_count or is_second_search ~= "1")
      and table.concat({
        next_number, range_floor, foreign_count or 0, unreadable_count, next_is_second,
      }, " ")
  end

  local depth = length - 1 - boundary - unreadable_count
  local entries = read_towards_front(depth, math.min(max_entries, next_number - range_floor),
    length)
  local unindexed, renumbered = { ids = {}, numbers = {} }, { ids = {}, numbers = {} }
  for _, envelope_text in ipairs(entries) do
    local id = envelope.read(envelope_text)
    if id then
      local old_number = pending_numbers.number_of(id)
      local chunk = old_number and old_number <= range_floor and renumbered or unindexed
      table.insert(chunk.ids, id)
      table.insert(chunk.numbers, next_number)
      next_number = next_number - 1
      foreign_count = foreign_count + unreadable_count
      unreadable_count = 0
    else
      unreadable_count = unreadable_count + 1
    end
  end
  index.move_ids(renumbered.ids, "pending", nil, "pending", renumbered.numbers)
  index.move_ids(unindexed.ids, nil, nil, "pending", unindexed.numbers)
  return #entries <= depth and next_number > range_floor
    and table.concat({ next_number, range_floor, foreign_count, unreadable_count, 0 }, " ")
end
