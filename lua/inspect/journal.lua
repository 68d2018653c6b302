-- Reads a page of the journal, oldest first. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   the first and the last entry as XRANGE takes them, count. A last entry of "+" is fixed as
--        the stream's last
-- Reply  that last entry, the entry before which all are trimmed ("0" for none), and XRANGE's reply
-- Cost   O(count). The whole journal is within the byte bound
local queue = require("lib.queue")

local keys = queue.keys
local first, last, count = ARGV[1], ARGV[2], ARGV[3]

queue.open()
queue.expect(keys.journal, "stream")

if last == "+" then
  local newest = redis.call("XREVRANGE", keys.journal, "+", "-", "COUNT", 1)[1]
  last = newest and newest[1] or "0-0"
end
return {
  last, redis.call("HGET", keys.meta, "journal_trimmed") or "0",
  redis.call("XRANGE", keys.journal, first, last, "COUNT", count),
}
