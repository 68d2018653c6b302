-- Refuses if this queue could not send or receive a transfer, for example because a Redis key has
-- the wrong type. It changes nothing.
--
-- Used by  `qctl move`, a hand-on and a dry run of `qctl delete`, before they change anything.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  whether to also refuse on a server at maxmemory (0|1)
-- Reply    Whether the queue exists (0|1).
-- Cost     O(1).
-- Repeat   Safe.
local queue = require("lib.queue")

local needs_room = ARGV[1] == "1"

queue.open("pending", "delayed", "waiting", "failed", "quarantine")
queue.check_key_type(queue.redis_keys.arrived, "zset")
queue.check_key_type(queue.redis_keys.outbox, "hash")
queue.check_key_type(queue.redis_keys.routes, "zset")

if needs_room then
  queue.refuse_if_full()
end
return (queue.stored_version or redis.call("LLEN", queue.redis_keys.pending) > 0) and 1 or 0
