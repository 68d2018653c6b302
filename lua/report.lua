-- Stores a worker's report, which shows that the worker is alive and what it is doing.
--
-- The sorted set `workers` scores each worker's id by the time when the worker counts as dead. The
-- hash `reports` has "TIME\tREPORT" under that id, and the progress of the worker's jobs under
-- ID:progress. Its field `progress_at` has the time of the latest progress of any job. A dead
-- worker is kept for an hour, and only the latest 200 are kept.
--
-- Used by  Every worker, at intervals and when it stops.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the worker's id
--          2  for how many ms the worker counts as alive, or 0 when it stops
--          3  the report
--          4  the progress of its jobs, or ""
--          5  the time in ms of their latest progress
--          6  the wait times since its last report, as JSON (see lib/stats/record_durations.lua)
--          7  the run times since its last report, in the same form
-- Reply    The time in ms.
-- Cost     O(log workers), and bounded pruning.
-- Repeat   Safe, but the wait times and the run times are counted again.
local clock = require("lib.util.clock")
local queue = require("lib.queue")
local record_durations = require("lib.stats.record_durations")

local KEEP_MS = 3600000
local MAX_DEAD_WORKERS = 200
local PRUNED_AT_ONCE = 100

local redis_keys = queue.redis_keys
local worker_id = ARGV[1]
local alive_ms = tonumber(ARGV[2])
local report = ARGV[3]
local progress = ARGV[4]
local progress_at = tonumber(ARGV[5])
local wait_times_json = ARGV[6]
local run_times_json = ARGV[7]

queue.open()
queue.check_key_type(redis_keys.workers, "zset")
queue.check_key_type(redis_keys.reports, "hash")

queue.run_even_if_full()
redis.call("HSET", redis_keys.reports, worker_id, clock.ms_text .. "\t" .. report)
redis.call("ZADD", redis_keys.workers, clock.digits(clock.ms + alive_ms), worker_id)
if progress == "" then
  redis.call("HDEL", redis_keys.reports, worker_id .. ":progress")
else
  local latest = tonumber(redis.call("HGET", redis_keys.reports, "progress_at")) or 0
  redis.call("HSET", redis_keys.reports, worker_id .. ":progress", progress,
    "progress_at", clock.digits(math.max(latest, progress_at)))
end
if queue.stored_version then -- do not recreate `stats` for a queue that has been deleted
  record_durations("wait:", cjson.decode(wait_times_json))
  record_durations("run:", cjson.decode(run_times_json))
end

local dead_count = redis.call("ZCOUNT", redis_keys.workers, "-inf", clock.ms_text)
local old_count = redis.call("ZCOUNT", redis_keys.workers, "-inf", clock.digits(clock.ms - KEEP_MS))
local surplus = math.max(dead_count - MAX_DEAD_WORKERS, old_count)
for _, dead_id in ipairs(surplus > 0
  and redis.call("ZRANGE", redis_keys.workers, 0, math.min(surplus, PRUNED_AT_ONCE) - 1) or {}) do
  redis.call("HDEL", redis_keys.reports, dead_id, dead_id .. ":progress")
  redis.call("ZREM", redis_keys.workers, dead_id)
end
redis.call("PEXPIRE", redis_keys.workers, KEEP_MS)
redis.call("PEXPIRE", redis_keys.reports, KEEP_MS)
return clock.ms
