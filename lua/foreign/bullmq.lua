-- Puts stalled or failed BullMQ jobs back in their queue, as BullMQ's own stall check and retry do.
--
-- Used by  `qctl rescue`, for BullMQ.
-- KEYS     1-11   the queue's meta, wait, paused, active, failed, prioritized, pc, marker, events,
--                 stalled and waiting-children keys
--          12...  eight for each job: its hash, its lock, its unsuccessful and dependencies keys,
--                 its parent's hash (its own again if it has no parent), and that hash's
--                 unsuccessful, failed and dependencies keys
-- ARGV     1     the queue's version as the caller has read it, or "" if none is stored
--          2     whether the jobs are failed (1) or stalled (0)
--          3     the fields of a job's hash that count its stalls, separated by spaces
--          4...  three values for each job: its id, its processedOn as the caller has read it, and
--                its depth in the active list
-- Reply    An outcome for each job:
--          "requeued"  the job is back in its queue
--          "missing"   the job's hash is gone, so its id was only removed
--          "live"      a worker has the job's lock
--          "skipped"   the failed job is a parent, and a child that failed it is still failed
--          "raced"     the job has changed since the caller read it
-- Cost     O(jobs), which the caller bounds. For each job, Redis also walks to it from the nearer
--          end of the active list.
-- Repeat   Safe.
local clock = require("lib.util.clock")
local guard = require("foreign.lib.guard")

local meta, wait, paused, active, failed, prioritized, priority_counter, marker, events, stalled =
  unpack(KEYS, 1, 10)
local waiting_children = KEYS[11]
local version = ARGV[1]
local are_failed = ARGV[2] == "1"
local stall_fields = ARGV[3]
local NOTHING = guard.NOTHING
local FIRST_JOB = 12
local KEYS_PER_JOB = 8

guard.check_types("hash", meta)
guard.check_types("list", wait, paused, active)
guard.check_types("zset", failed, prioritized, marker, waiting_children)
guard.check_types("stream", events)
guard.check_types("set", stalled)
for i = FIRST_JOB, #KEYS, KEYS_PER_JOB do
  guard.check_types("hash", KEYS[i])
  guard.check_types("zset", KEYS[i + 2])
  guard.check_types("set", KEYS[i + 3])
end
local stored_version, is_paused, concurrency, max_events =
  unpack(redis.call("HMGET", meta, "version", "paused", "concurrency", "opts.maxLenEvents"))
if (stored_version or "") ~= version then
  guard.refuse("the queue's version has changed", "Run the rescue again.")
end

-- Choose the list for requeued jobs, or false to use `prioritized` instead.
--
-- BullMQ 5 keeps a paused queue's jobs in `paused`, and resumes by renaming that list over `wait`.
-- BullMQ 6 keeps them in `wait`. The stored version is only that of the last client to connect, so
-- either version may add jobs or resume. A job in `wait` could then be overwritten, and so could
-- all of `wait` if this script created `paused`. Both versions serve `prioritized`, and never drop
-- it.
local target_list = not is_paused and wait or redis.call("EXISTS", paused) == 1 and paused

local function add_to_back(id, priority)
  if target_list and priority <= 0 then
    redis.call("LPUSH", target_list, id)
  else
    local score = math.max(0, priority) * 2 ^ 32 + redis.call("INCR", priority_counter) % 2 ^ 32
    redis.call("ZADD", prioritized, string.format("%.0f", score), id)
  end
end

local function add_to_front(id)
  if target_list then
    redis.call("RPUSH", target_list, id)
  else
    local first = tonumber(redis.call("ZRANGE", prioritized, 0, 0, "WITHSCORES")[2]) or 0
    redis.call("ZADD", prioritized, string.format("%.0f", math.min(first, 0) - 1), id)
  end
end

local function add_event(id, event, ...)
  redis.pcall("XADD", events, "MAXLEN", "~", tonumber(max_events) or 10000, "*",
    "event", event, "jobId", id, ...)
end

local function requeue_stalled(id, job)
  add_to_front(id)
  for field in stall_fields:gmatch("%S+") do
    redis.pcall("HINCRBY", job, field, 1)
  end
  add_event(id, "waiting", "prev", "active")
  add_event(id, "stalled")
end

local function requeue_failed(id, job, awaited_children, parent, unsuccessful, failures,
    dependencies)
  if redis.call("EXISTS", awaited_children) == 1 then -- a parent must not run before its children
    redis.call("ZADD", waiting_children, clock.ms_text, id)
    add_event(id, "waiting-children", "prev", "failed")
  else
    add_to_back(id, tonumber(redis.call("HGET", job, "priority")) or 0)
    add_event(id, "waiting", "prev", "failed")
  end
  -- "defa" is a deferred failure, with which a worker would fail the job again without running it.
  redis.call("HDEL", job, "finishedOn", "processedOn", "failedReason", "defa")
  -- If the job's parent has recorded the failure, make the parent wait for the job again.
  local is_awaited = parent ~= job and redis.call("EXISTS", parent) == 1
    and (redis.pcall("ZREM", unsuccessful, job) == 1 or redis.pcall("HDEL", failures, job) == 1)
  if is_awaited then
    redis.pcall("SADD", dependencies, job)
  end
end

guard.run_no_ops({ "ZREM", failed, NOTHING }, { "SREM", stalled, NOTHING },
  { "HDEL", meta, NOTHING }, { "LREM", paused, 1, NOTHING })
local outcomes = {}
local has_moved = false
for i = FIRST_JOB, #KEYS, KEYS_PER_JOB do
  local job = KEYS[i]
  local lock = KEYS[i + 1]
  local unsuccessful_children = KEYS[i + 2]
  local id, expected_processed_on, depth = unpack(ARGV, 3 * #outcomes + 4, 3 * #outcomes + 6)
  -- Search the active list from the nearer end.
  local direction = 2 * depth < redis.call("LLEN", active) and -1 or 1
  local created_at, processed_on = unpack(redis.call("HMGET", job, "timestamp", "processedOn"))
  local is_listed = are_failed and redis.call("ZSCORE", failed, id)
    or not are_failed and redis.call("LPOS", active, id, "RANK", direction)
  local outcome = created_at and "requeued" or "missing"
  if redis.call("EXISTS", lock) == 1 then
    outcome = "live"
  elseif not is_listed or (processed_on or "") ~= expected_processed_on then
    outcome = "raced"
  elseif are_failed and created_at and redis.call("EXISTS", unsuccessful_children) == 1 then
    outcome = "skipped"
  elseif are_failed then
    if created_at then
      requeue_failed(id, job, unpack(KEYS, i + 3, i + 7))
    end
    redis.call("ZREM", failed, id)
  else
    if created_at then
      requeue_stalled(id, job)
    end
    redis.call("LREM", active, direction, id)
    redis.call("SREM", stalled, id)
  end
  outcomes[#outcomes + 1] = outcome
  has_moved = has_moved or outcome == "requeued"
end
local is_at_limit = redis.call("LLEN", active) >= (tonumber(concurrency) or math.huge)
if has_moved and not (is_paused or is_at_limit) then
  redis.call("ZADD", marker, 0, "0") -- wakes a worker
end
return outcomes
