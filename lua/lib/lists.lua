-- Bounded reads and removals anywhere in a list. Depth 0 is the front: the right end.
local bounds = require("lib.bounds")

local lists = {}

-- Up to `count` entries from `depth` on, or from the back if `from_back`.
--
-- Entries are fetched one by one, so that the byte bound holds. Deep in a long list each fetch
-- walks far, so there they come in runs of up to 16, for as long as they are small.
function lists.read(key, depth, count, from_back)
  local entries, bytes, run = {}, 0, 1
  local longest_run = math.min(16, math.ceil((depth + 1) / 1000))
  while #entries < count and bytes < bounds.BYTES do
    local near = depth + #entries
    local far = math.min(near + run, depth + count) - 1
    local found = from_back and redis.call("LRANGE", key, near, far)
      or redis.call("LRANGE", key, -far - 1, -near - 1)
    if #found == 0 then
      break
    end
    local before = bytes
    for i = 1, #found do
      local entry = found[from_back and i or #found + 1 - i]
      entries[#entries + 1], bytes = entry, bytes + #entry
      if bytes >= bounds.BYTES then
        break
      end
    end
    run = bytes - before < 65536 and math.min(2 * run, longest_run) or 1
  end
  return entries
end

-- Looks for values among `entries`, which were read from `depth` on. Returns a function that
-- gives the depth of a value's next unused copy, or nil.
function lists.finder(entries, depth)
  local copies = {}
  for i = #entries, 1, -1 do
    local depths = copies[entries[i]] or {}
    depths[#depths + 1], copies[entries[i]] = depth + i - 1, depths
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
  local gap = "\0qctl: removed"
  for _, depth in ipairs(depths) do
    redis.call("LSET", key, -depth - 1, gap)
  end
  local from_back = depths[1] > redis.call("LLEN", key) / 2
  redis.call("LREM", key, from_back and #depths or -#depths, gap)
end

return lists
