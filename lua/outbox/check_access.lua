-- Refuses if a script of a move or a hand-on would. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   whether to refuse on a full server too (0|1)
-- Reply  whether it exists (0|1)
-- Cost   O(1)
local queue = require("lib.queue")

local needs_room = ARGV[1] == "1"

queue.open("pending", "delayed", "waiting", "failed", "quarantine")
queue.expect(queue.keys.arrived, "zset")
queue.expect(queue.keys.outbox, "hash")
queue.expect(queue.keys.routes, "zset")

if needs_room then
  queue.refuse_if_full()
end
return (queue.is_stamped or redis.call("LLEN", queue.keys.pending) > 0) and 1 or 0
