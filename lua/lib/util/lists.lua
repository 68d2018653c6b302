-- Bounded reads and removals anywhere in a list. Depth 0 is the front: the right end.
local bounds = require("lib.util.bounds")

local lists = {}
local spent = 0

-- What reading an entry costs, in entries that Redis walks past. It walks past 5 million a ms, and
-- compares 8,000 a ms. A script that finds messages one by one stops after about 5 ms of that.
local COST_OF_A_CALL, COST_OF_A_BYTE, COST_OF_A_COMPARISON, MOST_COST = 10000, 5, 600, 25e6

function lists.is_spent()
  return spent >= MOST_COST
end

-- Redis walks to an index from the end that its sign names.
local function index_of(depth, length)
  return depth < length / 2 and -depth - 1 or length - 1 - depth
end

-- The entry at a depth, or false.
function lists.entry(key, depth, length)
  length = length or redis.call("LLEN", key)
  local entry = depth >= 0 and depth < length and redis.call("LINDEX", key, index_of(depth, length))
  spent = spent + COST_OF_A_CALL + math.min(depth, length - depth) + COST_OF_A_BYTE * #(entry or "")
  return entry
end

-- The depth of an entry that was read at `depth` near the front, or nil.
function lists.near_front(key, entry, depth)
  if lists.entry(key, depth) == entry then
    return depth
  end
  local index = redis.call("LPOS", key, entry, "RANK", -1, "MAXLEN", 2 * bounds.COUNT)
  return index and redis.call("LLEN", key) - 1 - index or nil
end

-- Up to `count` entries from `depth` on, towards the back or, if `step` is -1, the front.
--
-- Entries are fetched one by one, so that the byte bound holds. Far from both ends each fetch walks
-- long, so there they come in runs that grow with the distance, for as long as they are small.
function lists.read(key, depth, count, step, most_bytes)
  step, most_bytes = step or 1, most_bytes or bounds.BYTES
  local length = redis.call("LLEN", key)
  count = depth < length and math.min(count, step == 1 and length - depth or depth + 1) or 0
  local longest_run = math.ceil(math.min(depth + 1, length - depth) / 2000)
  local entries, bytes, run = {}, 0, 1
  while #entries < count and bytes < most_bytes do
    local near, before = depth + step * #entries, bytes
    local far = near + step * (math.min(run, count - #entries) - 1)
    local found = near == far and { redis.call("LINDEX", key, index_of(near, length)) }
      or redis.call("LRANGE", key, -math.max(near, far) - 1, -math.min(near, far) - 1)
    for i = 1, #found do
      local entry = found[step == 1 and #found + 1 - i or i]
      entries[#entries + 1], bytes = entry, bytes + #entry
      if bytes >= most_bytes then
        break
      end
    end
    run = bytes - before < 16384 * #found and math.min(8 * run, longest_run) or 1
  end
  return entries
end

-- The depth of an entry that is expected at `depth`, or nil. If it has moved, it is looked for from
-- the nearer end, or `from_back`.
function lists.locate(key, entry, depth, from_back)
  local length = redis.call("LLEN", key)
  if lists.entry(key, depth, length) == entry then
    return depth
  end
  from_back = from_back or depth >= length / 2
  local index = redis.call("LPOS", key, entry, "RANK", from_back and 1 or -1)
  return index and length - 1 - index or nil
end

-- Looks for values among `entries`, which were read from `depth` on. Returns a function that
-- gives the depth of a value's next unused copy, or nil.
function lists.finder(entries, depth, step)
  local copies = {}
  for i = #entries, 1, -1 do
    local depths = copies[entries[i]] or {}
    depths[#depths + 1], copies[entries[i]] = depth + (step or 1) * (i - 1), depths
  end
  return function(value)
    return copies[value] and table.remove(copies[value])
  end
end

-- Removes the entries at these depths. Redis cannot delete by position, so this overwrites them,
-- and then removes them by value: with one pass from each end, up to the farthest in that half.
function lists.remove(key, depths)
  if #depths == 0 then
    return
  end
  local gap, length = "\0qctl: removed", redis.call("LLEN", key)
  local in_front, farthest = 0, 0
  for _, depth in ipairs(depths) do
    redis.call("LSET", key, index_of(depth, length), gap)
    in_front = in_front + (depth < length / 2 and 1 or 0)
    farthest = math.max(farthest, math.min(depth, length - depth))
  end
  if in_front > 0 then
    redis.call("LREM", key, -in_front, gap)
  end
  if in_front < #depths then
    redis.call("LREM", key, #depths - in_front, gap)
  end
  spent = spent + COST_OF_A_COMPARISON * farthest
end

return lists
