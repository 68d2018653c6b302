-- Helpers for the lists, counters and coalescing markers of PHP workers.
local lists = require("lib.util.lists")

local php_lists = {}

-- Reads `length` entries of a list, from `depth` on. Returns a function that gives the depth of an
-- entry among them, or nil.
function php_lists.make_finder(list, depth, length)
  local found = redis.call("LRANGE", list, -depth - length, -depth - 1)
  local pids = {}
  for i = 1, #found do
    pids[i] = found[#found + 1 - i]
  end
  return lists.make_finder(pids, depth)
end

-- Adds `change` to a counter, but never takes it below zero. A counter that is not a number stays
-- as it is.
function php_lists.add_to_counter(counter, change)
  local stored = redis.pcall("GET", counter) or "0"
  local value = type(stored) == "string" and tonumber(stored)
  if value and change < 0 then
    change = -math.min(-change, math.max(value, 0))
  end
  if value and change ~= 0 then
    redis.pcall("INCRBY", counter, change)
  end
end

-- A coalescing marker contains a pid. While the marker exists, producers drop other messages with
-- the same coalescing key, and only the commit of that pid deletes the marker. So if the marker
-- still contains `pid`, this sets it to `new_pid`, or deletes it if `new_pid` is nil.
function php_lists.transfer_marker(marker, pid, new_pid)
  if redis.pcall("GET", marker) ~= pid then
    return
  elseif new_pid then
    redis.call("SET", marker, new_pid, "KEEPTTL")
  else
    redis.call("DEL", marker)
  end
end

return php_lists
