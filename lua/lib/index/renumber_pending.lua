-- The migration's work on the pending list. It numbers all entries anew, from back to front,
-- with a range of numbers that its first step reserves. Clients push and pop between the steps.
local envelope = require("lib.format.envelope")
local index = require("lib.index.index")
local is_allowed = require("lib.util.is_allowed")
local lists = require("lib.util.lists")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

local list = queue.keys.pending

-- Looks for the numbered entry that is nearest to the front. At least `foreign` entries without a
-- number are behind that entry. Returns how many entries are at or behind it, or nil if it has not
-- been reached. Also returns the new value of `foreign`, which is nil if the search met the front.
local function find_boundary(number, foreign, length, most)
  local numbered = pending_numbers.behind(number)
  local passed = numbered + foreign
  if numbered == 0 then
    return 0, 0
  end
  for _ = 1, most do
    if passed > length then
      return nil, nil
    end
    local found = pending_numbers.number_of((envelope.read(lists.entry(list, length - passed, length))))
    local ahead = found and found > number and pending_numbers.between(number, found) - 1
    if ahead == 0 then
      return passed, passed - numbered
    end
    passed = passed + math.max(1, ahead or 1)
    if lists.is_spent() then
      break
    end
  end
  return nil, passed - numbered
end

-- A worker's least rights lack LRANGE, so that worker reads one entry at a time, and fewer of them.
local function read_towards_front(depth, count, length)
  if depth >= 0 and is_allowed("LRANGE", list, "1", "0") then
    return lists.read(list, depth, count, -1)
  end
  local entries = {}
  while #entries < math.min(count, depth + 1) and (#entries == 0 or not lists.is_spent()) do
    entries[#entries + 1] = lists.entry(list, depth - #entries, length)
  end
  return entries
end

-- The cursor has the next number; the number below the reserved range; `foreign`; how many
-- unreadable entries follow the boundary; and whether the search has begun again (0|1).
-- Returns the next cursor, or false at the end.
return function(cursor, most)
  local length = redis.call("LLEN", list)
  local number, floor, foreign, unreadable, is_second_search =
    cursor:match("^(%d+) (%d+) (%d+) (%d+) ([01])$")
  if not number then
    local reserved = 2 * length + most -- also for what is pushed to the front meanwhile
    number = index.count(index.BACK, reserved) or reserved
    floor, foreign, unreadable = number - reserved, 0, 0
  end
  number, floor, unreadable = tonumber(number), tonumber(floor), tonumber(unreadable)

  local boundary
  boundary, foreign = find_boundary(number, tonumber(foreign), length, most)
  if not boundary then
    -- Either consumers have taken all that had no number yet, or `foreign` was too high, because an
    -- entry was removed. A second search from 0 tells which.
    local second = foreign and is_second_search or 1
    return (foreign or is_second_search ~= "1")
      and table.concat({ number, floor, foreign or 0, unreadable, second }, " ")
  end

  local depth = length - 1 - boundary - unreadable
  local entries = read_towards_front(depth, math.min(most, number - floor), length)
  local new, renumbered = { ids = {}, numbers = {} }, { ids = {}, numbers = {} }
  for _, text in ipairs(entries) do
    local id = envelope.read(text)
    if id then
      local old = pending_numbers.number_of(id)
      local batch = old and old <= floor and renumbered or new
      table.insert(batch.ids, id)
      table.insert(batch.numbers, number)
      number, foreign, unreadable = number - 1, foreign + unreadable, 0
    else
      unreadable = unreadable + 1
    end
  end
  index.move(renumbered.ids, "pending", nil, "pending", renumbered.numbers)
  index.move(new.ids, nil, nil, "pending", new.numbers)
  return #entries <= depth and number > floor
    and table.concat({ number, floor, foreign, unreadable, 0 }, " ")
end
