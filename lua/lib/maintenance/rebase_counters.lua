-- After the loss of `meta`, the counters have started again at 0. This notes how many messages they
-- know nothing of, so that a later loss still shows as a shortfall.
local count_messages = require("lib.states.count_messages")
local queue = require("lib.queue")

local SIGNS = {
  published = -1, imported = -1, arrived = -1, acked = 1, purged = 1, cancelled = 1, moved = 1,
}

return function()
  local keys, uncounted = queue.keys, count_messages()
  for name, sign in pairs(SIGNS) do
    uncounted = uncounted + sign * (tonumber(redis.call("HGET", keys.meta, name)) or 0)
  end
  redis.call("HSET", keys.meta, "uncounted", string.format("%.0f", math.max(0, uncounted)))
end
