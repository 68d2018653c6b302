-- Notes that the outbox of another queue has let go of batches that have arrived here.
--
-- KEYS   the queue's
-- ARGV   tokens
-- Reply  none
-- Cost   O(tokens), which the caller bounds
-- Repeat safe
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local arrived = queue.keys.arrived

queue.open()
queue.expect(arrived, "zset")

queue.run_even_if_full()
for _, token in ipairs(ARGV) do
  if queue.is_stamped then
    redis.call("ZADD", arrived, "XX", clock.now, token)
  else -- this queue was deleted meanwhile, and nothing of it is to stay
    redis.call("ZREM", arrived, token)
  end
end
