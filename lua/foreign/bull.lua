-- Puts stalled or failed jobs of classic Bull back in their queue, as Bull's own stall check and
-- retry do.
--
-- Used by  `qctl rescue`, for Bull.
-- KEYS     1-6   the queue's wait, paused, meta-paused, active, failed and stalled keys
--          7...  two for each job: its hash and its lock
-- ARGV     1     whether the jobs are failed (1) or stalled (0)
--          2...  two values for each job: its id, and its processedOn as the caller has read it
-- Reply    An outcome for each job:
--          "requeued"  the job is back in its queue
--          "missing"   the job's hash is gone, so its id was only removed
--          "live"      a worker has the job's lock
--          "raced"     the job has changed since the caller read it
-- Cost     O(jobs), which the caller bounds. For each stalled job, Redis also walks the active list
--          from its newer end, since the caller sends the newest first.
-- Repeat   Safe.
local clock = require("lib.util.clock")
local guard = require("foreign.lib.guard")

local wait, paused, pause_flag, active, failed, stalled = unpack(KEYS, 1, 6)
local are_failed = ARGV[1] == "1"
local NOTHING = guard.NOTHING
local FIRST_JOB = 7

guard.check_types("list", wait, paused, active)
guard.check_types("zset", failed)
guard.check_types("set", stalled)
for i = FIRST_JOB, #KEYS, 2 do
  guard.check_types("hash", KEYS[i])
end
local target_list = redis.call("EXISTS", pause_flag) == 1 and paused or wait

local function requeue(id, job)
  if are_failed then
    redis.call("LPUSH", target_list, id)
    redis.call("HDEL", job, "finishedOn", "processedOn", "failedReason")
    redis.call("HSET", job, "retriedOn", clock.ms_text)
  else
    redis.call("RPUSH", target_list, id)
    redis.pcall("HINCRBY", job, "stalledCounter", 1)
    redis.pcall("PUBLISH", stalled .. "@", id) -- Bull's event "stalled"
  end
end

local function move(job, lock, id, expected_processed_on)
  local created_at, processed_on = unpack(redis.call("HMGET", job, "timestamp", "processedOn"))
  local is_listed = are_failed and redis.call("ZSCORE", failed, id)
    or not are_failed and redis.call("LPOS", active, id)
  if redis.call("EXISTS", lock) == 1 then
    return "live"
  elseif not is_listed or (processed_on or "") ~= expected_processed_on then
    return "raced"
  elseif created_at then
    requeue(id, job)
  end
  if are_failed then
    redis.call("ZREM", failed, id)
  else
    redis.call("LREM", active, 1, id)
    redis.call("SREM", stalled, id)
  end
  return created_at and "requeued" or "missing"
end

guard.run_no_ops({ "ZREM", failed, NOTHING }, { "SREM", stalled, NOTHING },
  { "HDEL", KEYS[FIRST_JOB], NOTHING }, { "LREM", paused, 1, NOTHING })
local outcomes = {}
for i = FIRST_JOB, #KEYS, 2 do
  local position = 2 * #outcomes + 2
  outcomes[#outcomes + 1] = move(KEYS[i], KEYS[i + 1], ARGV[position], ARGV[position + 1])
end
return outcomes
