-- Puts stalled or failed jobs of BullMQ back to wait, as its own stall check and retry do.
--
-- KEYS   the queue's meta, wait, paused, active, failed, prioritized, pc, marker, events and
--        stalled; then for each job its hash and its lock, and its parent's hash (or its own again)
--        with the keys unsuccessful, failed and dependencies of that
-- ARGV   the version as it was read; whether they have failed (0|1); then for each job its id, its
--        processedOn as it was read, and its depth in active
-- Reply  for each "requeued", "missing", "live" or "raced"
-- Cost   O(jobs), which the caller bounds, and for each a walk to it from the nearer end of active
-- Repeat safe
local guard = require("foreign.lib.guard")

local meta, wait, paused, active, failed, prioritized, counter, marker, events, stalled =
  unpack(KEYS, 1, 10)
local version, have_failed = ARGV[1], ARGV[2] == "1"
local NOTHING, FIRST_JOB = guard.NOTHING, 11

guard.expect("hash", meta)
guard.expect("list", wait, paused, active)
guard.expect("zset", failed, prioritized, marker)
guard.expect("stream", events)
guard.expect("set", stalled)
for i = FIRST_JOB, #KEYS, 6 do
  guard.expect("hash", KEYS[i])
end
local stored_version, is_paused, concurrency, most_events =
  unpack(redis.call("HMGET", meta, "version", "paused", "concurrency", "opts.maxLenEvents"))
if stored_version ~= version then
  guard.refuse("the queue's version has changed", "Run the rescue again.")
end

-- Version 5 keeps a paused queue's jobs in `paused`, and resumes by renaming that list over `wait`.
-- Version 6 keeps them in `wait`. The stored version is only that of the last client to connect,
-- so either version may add jobs or resume. A job in `wait` could then be overwritten, and so could
-- all of `wait` if this script made `paused`. Both versions serve `prioritized`, and never drop it.
local list = not is_paused and wait or redis.call("EXISTS", paused) == 1 and paused

local function add_to_back(id, priority)
  if list and priority <= 0 then
    redis.call("LPUSH", list, id)
  else
    local score = math.max(0, priority) * 2 ^ 32 + redis.call("INCR", counter) % 2 ^ 32
    redis.call("ZADD", prioritized, string.format("%.0f", score), id)
  end
end

local function add_to_front(id)
  if list then
    redis.call("RPUSH", list, id)
  else
    local first = tonumber(redis.call("ZRANGE", prioritized, 0, 0, "WITHSCORES")[2]) or 0
    redis.call("ZADD", prioritized, string.format("%.0f", math.min(first, 0) - 1), id)
  end
end

local function announce(id, event, ...)
  redis.pcall("XADD", events, "MAXLEN", "~", tonumber(most_events) or 10000, "*",
    "event", event, "jobId", id, ...)
end

local function unstall(id, job)
  add_to_front(id)
  redis.pcall("HINCRBY", job, "stc", 1)
  announce(id, "waiting", "prev", "active")
  announce(id, "stalled")
end

local function retry(id, job, parent, unsuccessful, failures, dependencies)
  add_to_back(id, tonumber(redis.call("HGET", job, "priority")) or 0)
  redis.call("HDEL", job, "finishedOn", "processedOn", "failedReason")
  local is_awaited = parent ~= job and redis.call("EXISTS", parent) == 1
    and (redis.pcall("ZREM", unsuccessful, job) == 1 or redis.pcall("HDEL", failures, job) == 1)
  if is_awaited then
    redis.pcall("SADD", dependencies, job)
  end
  announce(id, "waiting", "prev", "failed")
end

guard.rehearse({ "ZREM", failed, NOTHING }, { "SREM", stalled, NOTHING }, { "HDEL", meta, NOTHING },
  { "LREM", paused, 1, NOTHING })
local outcomes, has_moved = {}, false
for i = FIRST_JOB, #KEYS, 6 do
  local job, lock = KEYS[i], KEYS[i + 1]
  local id, taken, depth = unpack(ARGV, 3 * #outcomes + 3, 3 * #outcomes + 5)
  local direction = 2 * depth < redis.call("LLEN", active) and -1 or 1
  local added, processed_on = unpack(redis.call("HMGET", job, "timestamp", "processedOn"))
  local is_listed = have_failed and redis.call("ZSCORE", failed, id)
    or not have_failed and redis.call("LPOS", active, id, "RANK", direction)
  local outcome = added and "requeued" or "missing"
  if redis.call("EXISTS", lock) == 1 then
    outcome = "live"
  elseif not is_listed or (processed_on or "") ~= taken then
    outcome = "raced"
  elseif have_failed then
    if added then
      retry(id, job, unpack(KEYS, i + 2, i + 5))
    end
    redis.call("ZREM", failed, id)
  else
    if added then
      unstall(id, job)
    end
    redis.call("LREM", active, direction, id)
    redis.call("SREM", stalled, id)
  end
  outcomes[#outcomes + 1], has_moved = outcome, has_moved or outcome == "requeued"
end
local is_at_limit = redis.call("LLEN", active) >= (tonumber(concurrency) or math.huge)
if has_moved and not (is_paused or is_at_limit) then
  redis.call("ZADD", marker, 0, "0") -- wakes a worker
end
return outcomes
