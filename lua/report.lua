-- A worker says that it is there. `workers` scores its id by when it counts as dead. `reports` has
-- "TIME\tREPORT" under that id, its jobs' progress under ID:progress, and under `progress_at` the
-- time of the queue's latest. The dead are kept for an hour, and only the last 200 of them.
--
-- KEYS   the queue's
-- ARGV   the worker's id, for how many ms it vouches (0 as it stops), its report, its jobs'
--        progress ("" for none), the time of their latest; the waits and the run times since
--        its last report, each in JSON (see lib/stats/record_durations.lua)
-- Reply  the time in ms
-- Cost   O(log workers), and bounded pruning
-- Repeat safe, but it counts the waits and the run times again
local clock = require("lib.util.clock")
local queue = require("lib.queue")
local record_durations = require("lib.stats.record_durations")

local KEEP_MS, MOST_DEAD, PRUNED_AT_ONCE = 3600000, 200, 100

local keys = queue.keys
local id, alive_for, report, progress = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local progress_at = tonumber(ARGV[5])

queue.open()
queue.expect(keys.workers, "zset")
queue.expect(keys.reports, "hash")

queue.run_even_if_full()
redis.call("HSET", keys.reports, id, clock.now .. "\t" .. report)
redis.call("ZADD", keys.workers, clock.digits(clock.ms + alive_for), id)
if progress == "" then
  redis.call("HDEL", keys.reports, id .. ":progress")
else
  local latest = tonumber(redis.call("HGET", keys.reports, "progress_at")) or 0
  redis.call("HSET", keys.reports, id .. ":progress", progress,
    "progress_at", clock.digits(math.max(latest, progress_at)))
end
if queue.is_stamped then -- or the queue has been deleted since
  record_durations("wait:", cjson.decode(ARGV[6]))
  record_durations("run:", cjson.decode(ARGV[7]))
end

local surplus = math.max(redis.call("ZCOUNT", keys.workers, "-inf", clock.now) - MOST_DEAD,
  redis.call("ZCOUNT", keys.workers, "-inf", clock.digits(clock.ms - KEEP_MS)))
for _, dead in ipairs(surplus > 0
  and redis.call("ZRANGE", keys.workers, 0, math.min(surplus, PRUNED_AT_ONCE) - 1) or {}) do
  redis.call("HDEL", keys.reports, dead, dead .. ":progress")
  redis.call("ZREM", keys.workers, dead)
end
redis.call("PEXPIRE", keys.workers, KEEP_MS)
redis.call("PEXPIRE", keys.reports, KEEP_MS)
return clock.ms
