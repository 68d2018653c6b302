-- Reads what a queue has done lately, and who has done what to it. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   the fields of `meta` to read
-- Reply  the time in ms; the backlog; the values of those fields; all of `stats`, as a flat list of
--        field and value, or nil if it is no hash; whether the outbox exists (0|1); whether `meta`
--        was lost (0|1)
-- Cost   O(1)
local clock = require("lib.util.clock")
local lost_meta = require("lib.maintenance.lost_meta")
local queue = require("lib.queue")

local keys = queue.keys

queue.open("pending")

local has_lost_meta = queue.has_lost_meta or redis.call("HEXISTS", keys.meta, "meta_lost") == 1
for _, feature in ipairs(lost_meta.features(keys)) do -- `meta` may have been made anew in format 1
  has_lost_meta = has_lost_meta or not (queue.features or ""):find(feature, 1, true)
end
local stats = redis.pcall("HGETALL", KEYS[queue.STATS])

return {
  clock.ms,
  redis.call("LLEN", keys.pending) + (queue.orders and redis.call("HLEN", keys.followers) or 0),
  redis.call("HMGET", keys.meta, unpack(ARGV)),
  not stats.err and stats,
  redis.call("EXISTS", keys.outbox),
  has_lost_meta and 1 or 0,
}
