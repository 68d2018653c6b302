-- Bounded reads and removals anywhere in a list. Depth 0 is the front: the right end.
local bounds = require("lib.bounds")

local lists = {}

-- Redis walks to an index from the end that its sign names.
local function index_of(depth, length)
  return depth < length / 2 and -depth - 1 or length - 1 - depth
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
  if depth >= 0 and depth < length
    and redis.call("LINDEX", key, index_of(depth, length)) == entry then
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

-- Removes the entries at these depths, with one pass from the nearer end.
function lists.remove(key, depths)
  if #depths == 0 then
    return
  end
  local gap, length = "\0qctl: removed", redis.call("LLEN", key)
  for _, depth in ipairs(depths) do
    redis.call("LSET", key, index_of(depth, length), gap)
  end
  redis.call("LREM", key, depths[1] > length / 2 and #depths or -#depths, gap)
end

return lists
