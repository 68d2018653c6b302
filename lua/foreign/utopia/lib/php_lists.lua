-- Shared: the lists and counters of PHP workers.
local lists = require("lib.util.lists")

local php_lists = {}

-- Returns a function that gives a pid's depth within a stretch of a list, or nil.
function php_lists.finder(key, depth, length)
  local found, pids = redis.call("LRANGE", key, -depth - length, -depth - 1), {}
  for i = 1, #found do
    pids[i] = found[#found + 1 - i]
  end
  return lists.finder(pids, depth)
end

-- Never below zero. A counter that is not a number stays as it is.
function php_lists.count(key, change)
  local stored = redis.pcall("GET", key) or "0"
  local value = type(stored) == "string" and tonumber(stored)
  if value and change < 0 then
    change = -math.min(-change, math.max(value, 0))
  end
  if value and change ~= 0 then
    redis.pcall("INCRBY", key, change)
  end
end

-- While a coalescing marker exists, producers drop other messages with its key, and only a commit
-- of the pid that it holds deletes it. So it goes to the pid's `successor`, or with none it goes.
function php_lists.pass_marker(key, pid, successor)
  if redis.pcall("GET", key) ~= pid then
    return
  elseif successor then
    redis.call("SET", key, successor, "KEEPTTL")
  else
    redis.call("DEL", key)
  end
end

return php_lists
