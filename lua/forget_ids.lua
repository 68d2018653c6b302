-- Deletes id records, so that those ids can be published again.
--
-- KEYS   the queue's
-- ARGV   ids
-- Reply  how many there were
-- Cost   O(ids), which the caller bounds
-- Repeat safe
local queue = require("lib.queue")

queue.open("ids")

return redis.call("HDEL", queue.keys.ids, unpack(ARGV))
