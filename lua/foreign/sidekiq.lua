-- Puts Sidekiq's jobs back in their queue. The job of a dead process goes to the front, as when a
-- process shuts down. A dead job goes to the back, as with Sidekiq's own retry.
--
-- Used by  `qctl rescue`, for Sidekiq.
-- KEYS     1     the queue's list
--          2     the set of all queues' names
--          3...  two for each job: the key that has the job, and for a working list the heartbeat
--                of its process (otherwise the first key again)
-- ARGV     1     the queue's name
--          2     the time to live in ms that a heartbeat sets on a work hash
--          3...  four values for each job:
--                1  its place: "hash" (a work hash), "list" (a working list) or "set" (dead jobs)
--                2  its field, entry or member there
--                3  for a hash, the SHA-1 of the field's value as the caller has read it
--                4  the job to push, or "" if a live process has the job too
-- Reply    An outcome for each job:
--          "requeued"   the job is back in its queue
--          "duplicate"  its process had put the job back before it died, so it was only removed
--          "live"       its process has sent a heartbeat
--          "raced"      the job was finished or moved since the caller read it
-- Cost     O(jobs), which the caller bounds.
-- Repeat   Safe.
local guard = require("foreign.lib.guard")

local queue, queues = unpack(KEYS, 1, 2)
local queue_name = ARGV[1]
local heartbeat_ttl_ms = tonumber(ARGV[2])
local NOTHING = guard.NOTHING
local FIRST_JOB = 3
local TYPE_BY_PLACE = { hash = "hash", list = "list", set = "zset" }
local DUPLICATE_SEARCH_DEPTH = 500 -- from the front of the queue

local function removal(place, key, member)
  if place == "list" then
    return { "LREM", key, -1, member }
  end
  return { place == "hash" and "HDEL" or "ZREM", key, member }
end

local function check_work_hash(job)
  local value = redis.call("HGET", job.key, job.member)
  if not value or redis.sha1hex(value) ~= job.digest then
    return "raced"
  elseif redis.call("PTTL", job.key) <= heartbeat_ttl_ms then -- see sidekiq_keep.lua
    return "live"
  elseif job.pushed == ""
    or redis.call("LPOS", queue, job.pushed, "RANK", -1, "MAXLEN", DUPLICATE_SEARCH_DEPTH) then
    return "duplicate"
  end
  return "requeued"
end

-- Returns the job's outcome, and changes nothing.
local function check_job(job)
  if job.place == "hash" then
    return check_work_hash(job)
  elseif job.place == "set" then
    return redis.call("ZSCORE", job.key, job.member) and "requeued" or "raced"
  elseif not redis.call("LPOS", job.key, job.member) then
    return "raced"
  end
  return redis.call("EXISTS", job.heartbeat) == 1 and "live" or "requeued"
end

guard.check_types("list", queue)
guard.check_types("set", queues)
local jobs = {}
for i = FIRST_JOB, #KEYS, 2 do
  local job = { key = KEYS[i], heartbeat = KEYS[i + 1] }
  job.place, job.member, job.digest, job.pushed = unpack(ARGV, 4 * #jobs + 3, 4 * #jobs + 6)
  guard.check_types(TYPE_BY_PLACE[job.place], job.key)
  guard.run_no_ops(removal(job.place, job.key, NOTHING))
  jobs[#jobs + 1] = job
end

local outcomes = {}
for i, job in ipairs(jobs) do
  outcomes[i] = check_job(job)
  if outcomes[i] == "requeued" then
    redis.call("SADD", queues, queue_name)
    redis.call(job.place == "set" and "LPUSH" or "RPUSH", queue, job.pushed)
  end
  if outcomes[i] == "requeued" or outcomes[i] == "duplicate" then
    redis.call(unpack(removal(job.place, job.key, job.member)))
  end
end
return outcomes
