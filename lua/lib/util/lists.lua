-- Bounded reads and removals anywhere in a Redis list. A position is given as a *depth*: depth 0 is
-- the front of the queue, which is the right end of the list.
local bounds = require("lib.util.bounds")

local lists = {}
local total_cost = 0

-- The unit of cost is the time that Redis takes to walk past one list entry. In a millisecond,
-- Redis walks past 5 million entries, or compares 8,000.
local COST_OF_A_CALL = 10000
local COST_OF_A_BYTE = 5
local COST_OF_A_COMPARISON = 600
local COST_BUDGET = 25e6 -- about 5 ms

-- Whether this script has spent its budget for list access. A script that finds messages one by one
-- should then stop.
function lists.is_over_budget()
  return total_cost >= COST_BUDGET
end

-- Returns the Redis index for a depth, counted from the nearer end. Redis walks to a negative index
-- from the right, and to any other from the left.
local function index_of(depth, length)
  return depth < length / 2 and -depth - 1 or length - 1 - depth
end

-- Returns the entry at a depth, or false. Give the list's `length` if it is known, to save a call.
function lists.entry_at(list, depth, length)
  length = length or redis.call("LLEN", list)
  local entry = depth >= 0 and depth < length
    and redis.call("LINDEX", list, index_of(depth, length))
  total_cost = total_cost + COST_OF_A_CALL + math.min(depth, length - depth)
    + COST_OF_A_BYTE * #(entry or "")
  return entry
end

-- Returns the current depth of an entry that was read at `depth`, or nil. If the entry has moved,
-- only the first 2,000 entries are searched.
function lists.locate_near_front(list, entry, depth)
  if lists.entry_at(list, depth) == entry then
    return depth
  end
  local index = redis.call("LPOS", list, entry, "RANK", -1, "MAXLEN", 2 * bounds.COUNT)
  return index and redis.call("LLEN", list) - 1 - index or nil
end

-- Returns up to `count` entries from `depth` on: towards the back, or towards the front if `step`
-- is -1. Stops after about `max_bytes`.
--
-- Entries are fetched one by one, to keep within that byte limit. But far from both ends, each
-- fetch makes Redis walk a long way. So there the entries are fetched in groups that grow with the
-- distance, for as long as the entries are small.
function lists.read(list, depth, count, step, max_bytes)
  step = step or 1
  max_bytes = max_bytes or bounds.BYTES
  local length = redis.call("LLEN", list)
  count = depth < length and math.min(count, step == 1 and length - depth or depth + 1) or 0
  local max_group_size = math.ceil(math.min(depth + 1, length - depth) / 2000)
  local entries = {}
  local bytes = 0
  local group_size = 1
  while #entries < count and bytes < max_bytes do
    local near = depth + step * #entries
    local bytes_before = bytes
    local far = near + step * (math.min(group_size, count - #entries) - 1)
    local found = near == far and { redis.call("LINDEX", list, index_of(near, length)) }
      or redis.call("LRANGE", list, -math.max(near, far) - 1, -math.min(near, far) - 1)
    for i = 1, #found do
      local entry = found[step == 1 and #found + 1 - i or i]
      entries[#entries + 1] = entry
      bytes = bytes + #entry
      if bytes >= max_bytes then
        break
      end
    end
    group_size = bytes - bytes_before < 16384 * #found and math.min(8 * group_size, max_group_size)
      or 1
  end
  return entries
end

-- Returns the current depth of an entry that is expected at `depth`, or nil. If the entry has
-- moved, the whole list is searched: from the back with `from_back`, and otherwise from the nearer
-- end.
function lists.locate(list, entry, depth, from_back)
  local length = redis.call("LLEN", list)
  if lists.entry_at(list, depth, length) == entry then
    return depth
  end
  from_back = from_back or depth >= length / 2
  local index = redis.call("LPOS", list, entry, "RANK", from_back and 1 or -1)
  return index and length - 1 - index or nil
end

-- `entries` were read from `depth` on, in the direction `step`. Returns a function that gives the
-- depth of a value among them, or nil. Each call for the same value gives its next copy.
function lists.make_finder(entries, depth, step)
  local copies = {}
  for i = #entries, 1, -1 do
    local depths = copies[entries[i]] or {}
    depths[#depths + 1], copies[entries[i]] = depth + (step or 1) * (i - 1), depths
  end
  return function(value)
    return copies[value] and table.remove(copies[value])
  end
end

-- Removes the entries at these depths. Redis cannot delete by position. So this overwrites the
-- entries with a tombstone, and then removes the tombstones by value. That takes one pass from each
-- end, as far as the farthest tombstone in that half.
function lists.remove(list, depths)
  if #depths == 0 then
    return
  end
  local tombstone = "\0qctl: removed"
  local length = redis.call("LLEN", list)
  local in_front, farthest = 0, 0
  for _, depth in ipairs(depths) do
    redis.call("LSET", list, index_of(depth, length), tombstone)
    in_front = in_front + (depth < length / 2 and 1 or 0)
    farthest = math.max(farthest, math.min(depth, length - depth))
  end
  if in_front > 0 then
    redis.call("LREM", list, -in_front, tombstone)
  end
  if in_front < #depths then
    redis.call("LREM", list, #depths - in_front, tombstone)
  end
  total_cost = total_cost + COST_OF_A_COMPARISON * farthest
end

return lists
