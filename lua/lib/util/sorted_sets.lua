-- Positions in a sorted set that stay right while other members come and go.
local sorted_sets = {}

-- How many members sort at or before (score, member), whether or not that member exists.
function sorted_sets.through(key, score, member)
  local low = redis.call("ZCOUNT", key, "-inf", "(" .. score)
  local high = redis.call("ZCOUNT", key, "-inf", score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if redis.call("ZRANGE", key, middle, middle)[1] <= member then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- Up to `count` members after (score, member), as a flat list of member and score.
function sorted_sets.after(key, score, member, count)
  local first = sorted_sets.through(key, score, member)
  return redis.call("ZRANGE", key, first, first + count - 1, "WITHSCORES")
end

return sorted_sets
