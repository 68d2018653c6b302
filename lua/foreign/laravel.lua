-- Moves jobs whose reservation has expired to the back of their Laravel queue, as a worker's poll
-- does. The caller has taken the lost attempt off each job.
--
-- Used by  `qctl rescue`, for Laravel.
-- KEYS     1  the queue's list
--          2  its list of tokens, which wake the workers that block
--          3  its sorted set of reservations
-- ARGV     Three values for each job: its member of the sorted set, its score as the caller has
--          read it, and the job to push
-- Reply    An outcome for each job: "requeued", or "raced" if the job was finished, moved or
--          reserved again since the caller read it.
-- Cost     O(jobs), which the caller bounds.
-- Repeat   Safe.
local guard = require("foreign.lib.guard")

local queue, notify, reserved = unpack(KEYS)

guard.check_types("list", queue, notify)
guard.check_types("zset", reserved)

guard.run_no_ops({ "ZREM", reserved, guard.NOTHING })
local outcomes = {}
for i = 1, #ARGV, 3 do
  local member, score, job = unpack(ARGV, i, i + 2)
  local is_unchanged = tonumber(redis.call("ZSCORE", reserved, member)) == tonumber(score)
  if is_unchanged then
    redis.call("RPUSH", queue, job)
    redis.call("ZREM", reserved, member)
    redis.call("RPUSH", notify, 1)
  end
  outcomes[#outcomes + 1] = is_unchanged and "requeued" or "raced"
end
return outcomes
