-- How many claims a queue's limits allow.
--
-- What runs is counted from the leases, so no crash can leak a slot. The rate is GCRA: `rate_at` is
-- the time in µs up to which the claims so far have used it.
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local keys = queue.keys
local limits = {}

local LOOK_AGAIN_MS = 200 -- nothing tells when another's claim will end

-- Max-running, the rate's count and its period in ms, and the burst. A limit of 0 is none.
-- Then `rate_at`, and when the rate last held a claim back, in ms.
function limits.read(changes)
  local names = { "max_running", "rate", "rate_period", "burst", "rate_at", "limited_at" }
  local values = redis.call("HMGET", keys.meta, unpack(names))
  for i, name in ipairs(names) do
    local stored = changes and changes[name] or values[i] or "0"
    values[i] = #stored < 20 and tonumber(stored:match("^%d+%.?%d*$")) or i > 4 and 0
      or queue.refuse("the queue's " .. name:gsub("_period", ""):gsub("_", "-") .. " setting is "
        .. "not a number. Nothing was changed. Set it again with qctl config.")
  end
  return unpack(values)
end

-- Returns a table. It has how many claims are `allowed` now, and the `name` of the limit that ends
-- them. With none in force, that is nil.
function limits.judge()
  local most, rate, period, burst, used_until, limited_at = limits.read()
  local verdict = { allowed = math.huge, limited_at = limited_at }
  if rate > 0 and period > 0 then
    local now, gap = tonumber(clock.stamp), 1000 * period / rate
    local span = math.max(1, burst) * gap
    -- A waiter always wakes a little late. At a high rate that would cost much of it, so there a
    -- short lateness is made up.
    local is_just_late = now - used_until <= 20000 - gap / 10
    verdict.used_until = math.min(is_just_late and used_until or math.max(now, used_until),
      now + span) -- it is later only if the rate was raised, or the clock set back
    verdict.name, verdict.gap, verdict.span = "rate", gap, span
    verdict.allowed = math.max(0, math.floor((now - verdict.used_until + span) / gap + 1e-6))
    verdict.has_changed = verdict.used_until < used_until
  end
  local free = most > 0 and math.max(0, most - redis.call("ZCARD", keys.leases))
  if free and free < math.max(1, verdict.allowed) then
    verdict.name, verdict.allowed = "max-running", free
  end
  return verdict
end

-- Charges the messages that were taken. Returns the ms after which to ask for more.
function limits.charge(verdict, taken, was_held_back)
  local used_until = verdict.gap and verdict.used_until + taken * verdict.gap
  if used_until and (taken > 0 or verdict.has_changed) then
    redis.call("HSET", keys.meta, "rate_at", string.format("%.1f", used_until))
  end
  if verdict.name ~= "rate" then
    return LOOK_AGAIN_MS
  elseif was_held_back and math.abs(clock.ms - verdict.limited_at) > 250 then
    redis.call("HSET", keys.meta, "limited_at", clock.now)
  end
  return math.max(1, math.ceil((used_until + verdict.gap - verdict.span - clock.stamp) / 1000))
end

-- The limit that holds back the messages that could run, or nil.
function limits.in_the_way()
  local verdict = limits.judge()
  if verdict.allowed == 0 then
    return verdict.name
  end
  return verdict.gap and clock.ms - verdict.limited_at < 500 and "rate" or nil
end

return limits
