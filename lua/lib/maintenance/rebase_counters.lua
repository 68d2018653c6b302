-- Makes the counters usable again after the loss of `meta`, which restarted them at 0.
--
-- The field `uncounted` gets the number of messages in the queue that the counters do not explain.
-- A later loss of messages then still shows as a shortfall.
local count_messages = require("lib.states.count_messages")
local queue = require("lib.queue")

-- -1 for the counters of messages that came in, and 1 for those of messages that left.
local SIGNS = {
  published = -1, imported = -1, arrived = -1, acked = 1, purged = 1, cancelled = 1, moved = 1,
}

return function()
  local redis_keys = queue.redis_keys
  local uncounted = count_messages()
  for name, sign in pairs(SIGNS) do
    uncounted = uncounted + sign * (tonumber(redis.call("HGET", redis_keys.meta, name)) or 0)
  end
  redis.call("HSET", redis_keys.meta, "uncounted", string.format("%.0f", math.max(0, uncounted)))
end
