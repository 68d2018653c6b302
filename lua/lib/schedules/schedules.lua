-- Stores schedules. Read this first for the model of a schedule.
--
-- Lua has no time zones, so the client computes every time (see qctl/ops/fire.py). A script then
-- acts only if the schedule's `revision` and `next_tick` are still as the client read them. That
-- comparison is why each tick is handled exactly once, by whichever client comes first.
--
-- The hash `schedules` has the record as JSON under "record:NAME", and the payload under
-- "payload:NAME", as the JSON members of an envelope. The sorted set `ticks` scores NAME by the
-- time in ms when its next tick is due, or by +inf while the schedule is paused. A record has:
--   definition     what the user has set, as JSON text that only the client reads
--   revision       changes with the definition, a pause and a resume
--   paused         true or false
--   next_tick      the next tick's time, in Unix seconds
--   last_tick      the latest tick that was published or skipped, or 0
--   skipped_tick   the latest tick that was skipped, or 0
--   offset_ms      the jitter: how long after its time a tick is due
--   payload_bytes  the payload's size
--   recent_ids     the ids of the latest messages, oldest first
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local schedules = {}

function schedules.check_types()
  queue.check_key_type(redis_keys.schedules, "hash")
  queue.check_key_type(redis_keys.ticks, "zset")
end

-- Returns the schedule's record, or nil if the record is missing or damaged.
function schedules.read(name)
  local stored = redis.call("HGET", redis_keys.schedules, "record:" .. name)
  local ok, schedule = pcall(cjson.decode, stored)
  local is_intact = ok and type(schedule) == "table" and type(schedule.next_tick) == "number"
    and type(schedule.offset_ms) == "number" and type(schedule.recent_ids) == "table"
  return is_intact and schedule or nil
end

-- Whether the schedule is as the client read it. `seen` has the `revision` and the `next_tick`, and
-- has neither if the client found no schedule.
function schedules.is_unchanged(schedule, seen)
  schedule = schedule or {}
  return schedule.revision == seen.revision and schedule.next_tick == seen.next_tick
end

-- Returns the schedule's score in `ticks`.
function schedules.due_score(schedule)
  return schedule.paused and "+inf" or clock.digits(1000 * schedule.next_tick + schedule.offset_ms)
end

-- Stores the record, and the payload if it is given.
function schedules.save(name, schedule, members)
  if members then
    queue.write_version()
    schedule.payload_bytes = #members
    redis.call("HSET", redis_keys.schedules, "payload:" .. name, members)
    -- This field reveals the loss of both Redis keys.
    redis.call("HSET", redis_keys.meta, "has_schedules", "1")
  end
  redis.call("HSET", redis_keys.schedules, "record:" .. name, cjson.encode(schedule))
  redis.call("ZADD", redis_keys.ticks, schedules.due_score(schedule), name)
end

-- Returns whether the schedule existed, even in a damaged form.
function schedules.delete(name)
  local count = redis.call("HDEL", redis_keys.schedules, "record:" .. name, "payload:" .. name)
    + redis.call("ZREM", redis_keys.ticks, name)
  if redis.call("TYPE", redis_keys.ticks).ok == "none" then
    redis.call("HDEL", redis_keys.meta, "has_schedules")
  end
  return count > 0
end

-- Returns how many schedules have a record, and how many have an entry in `ticks`. The two differ
-- only after the loss of a Redis key.
function schedules.count()
  return math.ceil(redis.call("HLEN", redis_keys.schedules) / 2),
    redis.call("ZCARD", redis_keys.ticks)
end

-- Returns the name of the schedule that is due first after the score `after`, and its due time in
-- ms. Returns nil if there is none.
function schedules.first_due(after)
  local first = redis.call("ZRANGEBYSCORE", redis_keys.ticks, after, "(+inf",
    "WITHSCORES", "LIMIT", 0, 1)
  return first[1], tonumber(first[2])
end

-- Restores some missing entries of `ticks`. Returns how many it has restored.
function schedules.repair()
  local record_count, entry_count = schedules.count()
  local restored = 0
  if record_count > entry_count then
    local incremental_scan = require("lib.util.incremental_scan")
    incremental_scan("schedules", 1000, 4, function(field)
      local name = field:match("^record:(.*)")
      local schedule = name and schedules.read(name)
      if schedule then
        restored = restored
          + redis.call("ZADD", redis_keys.ticks, "NX", schedules.due_score(schedule), name)
      end
    end)
  end
  return restored
end

return schedules
