-- Notes that the originals of the jobs that copy.lua has copied are deleted, so that their markers
-- can expire soon. It also removes expired markers.
--
-- Used by  `qctl utopia` and `qctl rescue`, after copy.lua.
-- KEYS     The queue's Redis keys (see lib/queue.lua), then `utopia-seen` and `utopia-moved`.
-- ARGV     1...  pairs of a job's pid and the SHA-1 of its body
-- Reply    None.
-- Cost     O(jobs), which the caller bounds.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local markers = require("foreign.utopia.lib.markers")
local queue = require("lib.queue")

local seen = KEYS[queue.KEY_COUNT + 1]

queue.open()
queue.check_key_type(seen, "hash")
queue.check_key_type(markers.redis_key, "zset")

queue.run_even_if_full()
local expiry = markers.expiry_in(markers.FINISHED_MS)
for i = 1, #ARGV, 2 do
  local pid = ARGV[i]
  local digest = ARGV[i + 1]
  local pid_marker, body_marker = markers.names(pid, digest)
  redis.call("ZADD", markers.redis_key, "XX", expiry, pid_marker, expiry, body_marker)
  redis.call("HDEL", seen, pid)
end
bounds.call_chunked("ZREM", markers.redis_key, redis.call("ZRANGEBYSCORE", markers.redis_key,
  "-inf", clock.ms_text, "LIMIT", 0, bounds.COUNT))
local latest_expiry = redis.call("ZRANGE", markers.redis_key, -1, -1, "WITHSCORES")[2]
if latest_expiry then
  redis.call("PEXPIREAT", markers.redis_key, clock.digits(tonumber(latest_expiry)))
end
