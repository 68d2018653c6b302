-- Puts abandoned or failed jobs of RQ back in their queue, as its own retry and requeue do.
--
-- KEYS   the queue; its started and its failed registry; its intermediate list; the set of queues;
--        the two locks of RQ's cleanup; then for each job its hash and its executions
-- ARGV   whether they have failed (0|1); the time, as RQ writes it; then for each job its id, its
--        fingerprint as it was read, and the count and the list of its members in the registry
-- Reply  for each "requeued", "missing", "live" or "raced"; or while RQ's cleanup runs, which would
--        act on what it has read before, the ms that its lock has left
-- Cost   O(jobs), which the caller bounds, and a pass over the queue for one that never started
-- Repeat safe
local clock = require("lib.util.clock")
local guard = require("foreign.lib.guard")

local queue, started, failed, intermediate, queues = unpack(KEYS, 1, 5)
local have_failed, now = ARGV[1] == "1", ARGV[2]
local NOTHING, FIRST_JOB = guard.NOTHING, 8

guard.expect("list", queue, intermediate)
guard.expect("zset", started, failed)
guard.expect("set", queues)
for i = FIRST_JOB, #KEYS, 2 do
  guard.expect("hash", KEYS[i])
  guard.expect("zset", KEYS[i + 1])
end
local lock_left = math.max(redis.call("PTTL", KEYS[6]), redis.call("PTTL", KEYS[7]))
if lock_left > -2 then
  return lock_left
end

-- Whether any of its executions has a deadline that has not passed, and whether any is there.
local function look(id, executions, members)
  local names, is_listed = { id, unpack(members) }, false
  for _, execution in ipairs(redis.call("ZRANGE", executions, -100, -1)) do
    names[#names + 1] = id .. ":" .. execution
  end
  for _, name in ipairs(names) do
    local deadline = tonumber(redis.call("ZSCORE", started, name))
    if deadline and (deadline < 0 or deadline > tonumber(clock.seconds)) then
      return true
    end
    is_listed = is_listed or deadline ~= nil
  end
  return false, is_listed
end

local function judge(id, job, executions, fingerprint, members)
  local is_running, is_listed = look(id, executions, members)
  local fields = redis.call("HMGET", job, "status", "enqueued_at", "last_heartbeat", "origin")
  local stamp = table.concat({ fields[1] or "", fields[2] or "", fields[3] or "", fields[4] or "" },
    "|")
  if have_failed then
    is_listed = redis.call("ZSCORE", failed, id)
  end
  if is_running then
    return "live"
  elseif not (is_listed or not have_failed and redis.call("LPOS", intermediate, id))
    or stamp ~= fingerprint
    or fields[1] == "queued" and redis.call("LPOS", queue, id) then
    return "raced"
  end
  return fields[1] and "requeued" or "missing"
end

local function enqueue(id, job)
  local retries, at_front =
    unpack(redis.call("HMGET", job, "retries_left", "enqueue_at_front_on_retry"))
  redis.call("SADD", queues, queue)
  redis.call("PERSIST", job) -- whatever its ttl: its workers may be down for longer
  redis.call(at_front == "1" and not have_failed and "LPUSH" or "RPUSH", queue, id)
  redis.call("HSET", job, "status", "queued", "enqueued_at", now, "started_at", "", "ended_at", "")
  if not have_failed and (tonumber(retries) or 0) > 0 then
    redis.pcall("HINCRBY", job, "retries_left", -1)
  end
end

guard.rehearse({ "ZREM", started, NOTHING }, { "LREM", intermediate, 1, NOTHING })
local outcomes, at = {}, 3
for i = FIRST_JOB, #KEYS, 2 do
  local id, fingerprint, count = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
  local members = { unpack(ARGV, at + 3, at + 2 + count) }
  local outcome = judge(id, KEYS[i], KEYS[i + 1], fingerprint, members)
  if outcome == "requeued" then
    enqueue(id, KEYS[i])
  end
  if outcome == "requeued" or outcome == "missing" then
    redis.call("ZREM", have_failed and failed or started, id, unpack(members))
    redis.call("LREM", intermediate, 0, id)
  end
  outcomes[#outcomes + 1], at = outcome, at + 3 + count
end
return outcomes
