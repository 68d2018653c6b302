-- Tells whether this queue's server has room for more messages. Changes nothing.
--
-- KEYS   the queue's
-- Reply  whether it has (0|1)
-- Cost   O(1)
local has_room = require("lib.util.has_room")

return has_room() and 1 or 0
