-- Reads a page of the journal, oldest first. It changes nothing.
--
-- Used by  `qctl log`, and other commands that look up a message's events.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the start of the range, as XRANGE takes it
--          2  the end of the range. "+" stands for the entry that is the journal's last now
--          3  the most entries to read
-- Reply    1  the end of the range, to give again for the next page
--          2  the entry id before which the journal has been trimmed, or "0"
--          3  the entries, as XRANGE returns them
-- Cost     O(count). The whole journal fits within the byte bound.
-- Repeat   Safe.
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local range_start = ARGV[1]
local range_end = ARGV[2]
local count = ARGV[3]

queue.open()
queue.check_key_type(redis_keys.journal, "stream")

if range_end == "+" then
  local newest = redis.call("XREVRANGE", redis_keys.journal, "+", "-", "COUNT", 1)[1]
  range_end = newest and newest[1] or "0-0"
end
return {
  range_end, redis.call("HGET", redis_keys.meta, "journal_trimmed") or "0",
  redis.call("XRANGE", redis_keys.journal, range_start, range_end, "COUNT", count),
}
