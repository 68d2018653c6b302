-- Makes asynq's tasks pending again. A task whose lease has expired goes to the front, as when a
-- server shuts down. An archived task goes to the back, as with asynq's own RunTask.
--
-- Used by  `qctl rescue`, for asynq.
-- KEYS     1-4   the queue's pending, active, lease and archived keys
--          5...  the hash of each task
-- ARGV     1     whether the tasks are archived (1) or active (0)
--          2...  two values for each task: its id, and its score as the caller has read it
-- Reply    An outcome for each task:
--          "requeued"  the task is pending
--          "missing"   the task's hash is gone, so its id was only removed
--          "raced"     the task has changed, or its lease was renewed, since the caller read it
-- Cost     O(tasks), which the caller bounds. For each active task, Redis also walks the active
--          list from its newer end, since the caller sends the newest first.
-- Repeat   Safe.
local clock = require("lib.util.clock")
local guard = require("foreign.lib.guard")

local pending, active, lease, archived = unpack(KEYS, 1, 4)
local are_archived = ARGV[1] == "1"
local source = are_archived and archived or lease
local FIRST_TASK = 5

guard.check_types("list", pending, active)
guard.check_types("zset", source)
guard.check_types("hash", unpack(KEYS, FIRST_TASK))

local function requeue(task, id, score)
  if tonumber(redis.call("ZSCORE", source, id)) ~= tonumber(score) then
    return "raced"
  end
  local exists = redis.call("HEXISTS", task, "msg") == 1
  if exists then
    redis.call(are_archived and "LPUSH" or "RPUSH", pending, id)
    redis.call("HSET", task, "state", "pending", "pending_since", clock.micros_text .. "000")
  end
  redis.call("ZREM", source, id)
  if not are_archived then
    redis.call("LREM", active, 1, id)
  end
  return exists and "requeued" or "missing"
end

guard.run_no_ops({ "ZREM", source, guard.NOTHING }, { "LREM", active, 1, guard.NOTHING })
local outcomes = {}
for i = FIRST_TASK, #KEYS do
  local position = 2 * #outcomes + 2
  outcomes[#outcomes + 1] = requeue(KEYS[i], ARGV[position], ARGV[position + 1])
end
return outcomes
