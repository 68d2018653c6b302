-- The maintenance of batches in a sweep. It deletes the records of batches that completed over a
-- week ago, and rebuilds the sorted set `completions` if that Redis key was lost.
local batches = require("lib.batches.batches")
local clock = require("lib.util.clock")
local incremental_scan = require("lib.util.incremental_scan")
local queue = require("lib.queue")

local KEEP_MS = 7 * 86400000
local STEP = 100

-- Returns whether more may be left to do.
return function()
  local redis_keys = queue.redis_keys
  local numbers = redis.call("ZRANGEBYSCORE", redis_keys.completions,
    "-inf", clock.digits(clock.ms - KEEP_MS), "LIMIT", 0, STEP)
  for _, number in ipairs(numbers) do
    local batch = batches.read(number)
    if batch then
      -- The name lives on as an id. A late repeat of the publish then cannot open the batch anew,
      -- which would send a second completion.
      redis.call("HSET", redis_keys.ids, batches.name_id(batch.name),
        "batch " .. clock.digits(batch.completed_at or clock.ms) .. "\n=done")
      batches.delete(batch)
    else
      redis.call("ZREM", redis_keys.completions, number)
    end
  end

  local restored = 0
  if batches.count_unlisted() > 0 then
    incremental_scan("batches", 10 * STEP, STEP, function(field)
      local batch = field:sub(1, 1) == "#" and batches.read(field:sub(2))
      if batch then
        local score = batch.completed_at and clock.digits(batch.completed_at) or "+inf"
        restored = restored + redis.call("ZADD", redis_keys.completions, "NX", score, batch.number)
      end
    end)
  end
  return #numbers == STEP or restored > 0
end
