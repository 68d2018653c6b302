-- Refuses if a script of a move or a hand-on would. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   whether to refuse on a full server too (0|1), a feature that it has to allow ("" for none)
-- Reply  whether it exists (0|1)
-- Cost   O(1), but for a feature that would raise the format
local queue = require("lib.queue")
local upgrade = require("lib.upgrade")

local needs_room, feature = ARGV[1] == "1", ARGV[2]

queue.open("pending", "ids", "delayed", "waiting", "failed", "quarantine")
queue.expect(queue.keys.arrived, "zset")
queue.expect(queue.keys.outbox, "hash")
if feature ~= "" then
  upgrade.check(feature)
end

if needs_room then
  redis.call("ZADD", queue.keys.arrived, "XX", 0, "no token")
end
return (queue.is_stamped or redis.call("LLEN", queue.keys.pending) > 0) and 1 or 0
