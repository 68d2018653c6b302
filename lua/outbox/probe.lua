-- Refuses if arrive.lua would, or if the server is full. Changes nothing.
--
-- KEYS   the queue's
-- Reply  none
-- Cost   O(1)
local queue = require("lib.queue")

queue.open("pending", "ids", "delayed", "waiting", "failed", "quarantine")
queue.expect(queue.keys.arrived, "zset")

redis.call("ZADD", queue.keys.arrived, "XX", 0, "no token")
