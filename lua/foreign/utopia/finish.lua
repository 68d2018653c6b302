-- Notes that the originals of copied jobs are deleted, so that their markers may expire soon.
--
-- KEYS   the queue's; utopia-seen; utopia-moved
-- ARGV   pairs of pid and digest
-- Reply  none
-- Cost   O(pairs), which the caller bounds
-- Repeat safe
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local markers = require("foreign.utopia.lib.markers")
local queue = require("lib.queue")

local seen = KEYS[queue.PARTS + 1]

queue.open()
queue.expect(seen, "hash")
queue.expect(markers.key, "zset")

queue.run_even_if_full()
local expiry = markers.until_in(markers.FINISHED_MS)
for i = 1, #ARGV, 2 do
  local by_pid, by_body = markers.of(ARGV[i], ARGV[i + 1])
  redis.call("ZADD", markers.key, "XX", expiry, by_pid, expiry, by_body)
  redis.call("HDEL", seen, ARGV[i])
end
bounds.call("ZREM", markers.key, redis.call("ZRANGEBYSCORE", markers.key,
  "-inf", clock.now, "LIMIT", 0, bounds.COUNT))
local last = redis.call("ZRANGE", markers.key, -1, -1, "WITHSCORES")[2]
if last then
  redis.call("PEXPIREAT", markers.key, clock.digits(tonumber(last)))
end
