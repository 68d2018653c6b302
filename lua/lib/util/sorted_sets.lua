-- Pages through a sorted set. A position is a pair of score and member, which stays valid while
-- other members come and go.
local sorted_sets = {}

-- Counts the members that sort at or before (score, member), whether or not that member exists.
function sorted_sets.count_through(sorted_set, score, member)
  local low = redis.call("ZCOUNT", sorted_set, "-inf", "(" .. score)
  local high = redis.call("ZCOUNT", sorted_set, "-inf", score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if redis.call("ZRANGE", sorted_set, middle, middle)[1] <= member then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- Returns up to `count` members after (score, member), as a flat list of member and score.
function sorted_sets.members_after(sorted_set, score, member, count)
  local first = sorted_sets.count_through(sorted_set, score, member)
  return redis.call("ZRANGE", sorted_set, first, first + count - 1, "WITHSCORES")
end

return sorted_sets
