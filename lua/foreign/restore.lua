-- Puts jobs from the backup of a rescue back in the queue of another system. The caller gives the
-- commands that restore each job, and this script runs them at most once.
--
-- Used by  `qctl import`, for the backup of a rescue.
-- KEYS     1     the set of the backup's records that were handled before
--          2...  the keys that the jobs refer to
-- ARGV     For each job:
--          1     the digest of its record
--          2     the position in KEYS of its hash, or 0 if the system has no hash for each job
--          3, 4  a field of that hash, and the value that shows that the hash is this job's
--          5     the number of its commands
--          6...  for each command: its name, the position of its key in KEYS, the number of its
--                other arguments, and those arguments. A job with no command is still in the queue.
-- Reply    An outcome for each job:
--          "imported"  the job was restored
--          "already"   an earlier import has handled the record
--          "live"      the system still has the job
--          "conflict"  the system has another job with this id
-- Cost     O(jobs), which the caller bounds.
-- Repeat   Safe.
local guard = require("foreign.lib.guard")

local TYPE_BY_COMMAND = {
  HSET = "hash", LPUSH = "list", RPUSH = "list", SADD = "set", XADD = "stream", ZADD = "zset",
}

local handled = KEYS[1]
local position = 0

local function next_argument()
  position = position + 1
  return ARGV[position]
end

local function read_command()
  local name = next_argument()
  local key = KEYS[tonumber(next_argument())]
  guard.check_types(TYPE_BY_COMMAND[name], key)
  local command = { name, key }
  for _ = 1, tonumber(next_argument()) do
    command[#command + 1] = next_argument()
  end
  return command
end

local function read_job()
  local job = { commands = {} }
  job.digest = next_argument()
  job.key = KEYS[tonumber(next_argument())]
  job.identity_field = next_argument()
  job.identity = next_argument()
  for i = 1, tonumber(next_argument()) do
    job.commands[i] = read_command()
  end
  return job
end

local function outcome_of(job)
  if redis.call("SISMEMBER", handled, job.digest) == 1 then
    return "already"
  elseif job.key and redis.call("EXISTS", job.key) == 1 then
    local identity = redis.call("HGET", job.key, job.identity_field) or ""
    return identity == job.identity and "live" or "conflict"
  end
  return #job.commands > 0 and "imported" or "live"
end

guard.check_types("set", handled)
local jobs = {}
while position < #ARGV do
  jobs[#jobs + 1] = read_job()
end

local outcomes = {}
for i, job in ipairs(jobs) do
  outcomes[i] = outcome_of(job)
  if outcomes[i] == "imported" then
    for _, command in ipairs(job.commands) do
      redis.call(unpack(command))
    end
  end
  -- A live job is recorded too. Otherwise a later import would restore the job after it has run.
  if outcomes[i] ~= "conflict" then
    redis.call("SADD", handled, job.digest)
  end
end
return outcomes
