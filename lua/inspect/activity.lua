-- Reads a queue's recent statistics, and fields of `meta` such as who has paused the queue. It
-- changes nothing.
--
-- Used by  The health commands, such as `qctl inspect` and `qctl check`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1...  the fields of `meta` to read
-- Reply    1  the time in ms
--          2  the backlog: the pending messages, including successors
--          3  the values of the given fields
--          4  all of `stats` as a flat list of field and value, or nil if that key is not a hash
--          5  whether the outbox exists (0|1)
--          6  whether `meta` was lost (0|1)
-- Cost     O(1).
-- Repeat   Safe.
local clock = require("lib.util.clock")
local lost_meta = require("lib.maintenance.lost_meta")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local meta_fields = ARGV

queue.open("pending")

local has_lost_meta = queue.has_lost_meta
  or redis.call("HEXISTS", redis_keys.meta, "meta_lost") == 1
-- A qctl of format 1 may have recreated a lost `meta`. That shows as a feature whose Redis keys
-- exist, but which `meta` does not list.
for _, feature in ipairs(lost_meta.features_in_use(redis_keys)) do
  has_lost_meta = has_lost_meta or not (queue.features or ""):find(feature, 1, true)
end
local stats = redis.pcall("HGETALL", KEYS[queue.STATS_POSITION])

return {
  clock.ms,
  redis.call("LLEN", redis_keys.pending)
    + (queue.uses_ordering and redis.call("HLEN", redis_keys.followers) or 0),
  redis.call("HMGET", redis_keys.meta, unpack(meta_fields)),
  not stats.err and stats,
  redis.call("EXISTS", redis_keys.outbox),
  has_lost_meta and 1 or 0,
}
