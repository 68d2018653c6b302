-- Tests whether this queue's server has room for more messages. It changes nothing.
--
-- Used by  `qctl ack --then` and `qctl work --then`, on the next queue.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     None.
-- Reply    1, or 0 if the server is at maxmemory.
-- Cost     O(1).
-- Repeat   Safe.
local has_room = require("lib.util.has_room")

return has_room() and 1 or 0
