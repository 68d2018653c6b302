-- Puts abandoned or failed RQ jobs back in their queue, as RQ's own retry and requeue do.
--
-- Used by  `qctl rescue`, for RQ.
-- KEYS     1     the queue's list
--          2, 3  its started registry and its failed registry
--          4     its intermediate list
--          5     the set of all queues
--          6, 7  the two locks of RQ's cleanup
--          8     the queue's deferred registry
--          9...  two for each job: its hash and its executions
-- ARGV     1     whether the jobs are failed (1) or abandoned (0)
--          2     the current time, in RQ's format
--          3     the time to live in ms at which the first lock is no longer in use
--          4...  for each job: its id, its fingerprint as the caller has read it (see `check_job`),
--                the number of its members in the registry, and those members
-- Reply    An outcome for each job:
--          "requeued"  the job is back in its queue
--          "missing"   the job's hash is gone, so its id was only removed
--          "live"      an execution of the job has not reached its deadline
--          "raced"     the job has changed since the caller read it
--          While RQ's cleanup has a lock, the reply is the time to wait in ms, and nothing is
--          changed. The cleanup would otherwise act on what it read before the rescue.
-- Cost     O(jobs), which the caller bounds. A job that never started also costs a pass over the
--          queue.
-- Repeat   Safe.
local clock = require("lib.util.clock")
local guard = require("foreign.lib.guard")

local queue, started, failed, intermediate, queues = unpack(KEYS, 1, 5)
local deferred = KEYS[8]
local are_failed = ARGV[1] == "1"
local now = ARGV[2]
local ignored_ttl_ms = tonumber(ARGV[3])
local NOTHING = guard.NOTHING
local FIRST_JOB = 9

guard.check_types("list", queue, intermediate)
guard.check_types("zset", started, failed, deferred)
guard.check_types("set", queues)
for i = FIRST_JOB, #KEYS, 2 do
  guard.check_types("hash", KEYS[i])
  guard.check_types("zset", KEYS[i + 1])
end
local wait_ms = math.max(redis.call("PTTL", KEYS[6]) - ignored_ttl_ms, redis.call("PTTL", KEYS[7]))
if wait_ms > 0 then
  return wait_ms
end

-- Returns whether any execution of the job has not reached its deadline. If none has such a
-- deadline, also returns whether the job is in the started registry.
local function check_executions(id, executions, members)
  local names = { id, unpack(members) }
  local is_listed = false
  for _, execution in ipairs(redis.call("ZRANGE", executions, -100, -1)) do
    names[#names + 1] = id .. ":" .. execution
  end
  for _, name in ipairs(names) do
    local deadline = tonumber(redis.call("ZSCORE", started, name))
    if deadline and (deadline < 0 or deadline > tonumber(clock.seconds_text)) then
      return true
    end
    is_listed = is_listed or deadline ~= nil
  end
  return false, is_listed
end

-- Returns the job's outcome, and changes nothing. A fingerprint is four fields of the job's hash,
-- joined by "|".
local function check_job(id, job, executions, fingerprint, members)
  local is_running, is_in_place = check_executions(id, executions, members)
  local fields = redis.call("HMGET", job, "status", "enqueued_at", "last_heartbeat", "origin")
  local current_fingerprint = table.concat({
    fields[1] or "", fields[2] or "", fields[3] or "", fields[4] or "",
  }, "|")
  if are_failed then
    is_in_place = redis.call("ZSCORE", failed, id)
  elseif fields[1] == "queued" then -- in the intermediate list, or in no list at all
    is_in_place = not redis.call("LPOS", queue, id)
  else
    is_in_place = is_in_place or redis.call("ZSCORE", deferred, id)
      or redis.call("LPOS", intermediate, id)
  end
  if is_running then
    return "live"
  elseif not is_in_place or current_fingerprint ~= fingerprint then
    return "raced"
  end
  return fields[1] and "requeued" or "missing"
end

local function enqueue(id, job)
  local status, retries, at_front =
    unpack(redis.call("HMGET", job, "status", "retries_left", "enqueue_at_front_on_retry"))
  redis.call("SADD", queues, queue)
  -- Remove the job's TTL, because its workers may stay down for longer than that.
  redis.call("PERSIST", job)
  redis.call(at_front == "1" and not are_failed and "LPUSH" or "RPUSH", queue, id)
  redis.call("HSET", job, "status", "queued", "enqueued_at", now, "started_at", "", "ended_at", "")
  if status == "started" and (tonumber(retries) or 0) > 0 then
    redis.pcall("HINCRBY", job, "retries_left", -1)
  end
end

guard.run_no_ops({ "ZREM", started, NOTHING }, { "LREM", intermediate, 1, NOTHING })
local outcomes = {}
local position = 4
for i = FIRST_JOB, #KEYS, 2 do
  local id = ARGV[position]
  local fingerprint = ARGV[position + 1]
  local count = tonumber(ARGV[position + 2])
  local members = { unpack(ARGV, position + 3, position + 2 + count) }
  local outcome = check_job(id, KEYS[i], KEYS[i + 1], fingerprint, members)
  if outcome == "requeued" then
    enqueue(id, KEYS[i])
  end
  if outcome == "requeued" or outcome == "missing" then
    redis.call("ZREM", are_failed and failed or started, id, unpack(members))
    redis.call("ZREM", deferred, id)
    redis.call("LREM", intermediate, 0, id)
  end
  outcomes[#outcomes + 1] = outcome
  position = position + 3 + count
end
return outcomes
