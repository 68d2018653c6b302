-- Notes in `stats` when a sweep last ran, and who ran it.
local clock = require("lib.clock")
local queue = require("lib.queue")

local EVERY_MS = 5000 -- or each idle worker would write to the disk every second

return function(operator)
  local stats = KEYS[queue.STATS]
  local swept_at = tonumber(redis.pcall("HGET", stats, "swept_at")) or 0
  if queue.is_stamped and math.abs(clock.ms - swept_at) >= EVERY_MS then
    redis.pcall("HSET", stats, "swept_at", clock.now, "swept_by", operator)
  end
end
