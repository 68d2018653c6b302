-- Works out how many claims the queue's max-running and rate limits allow.
--
-- Running jobs are counted from the leases, so a crash cannot leak a slot. The rate limit uses the
-- generic cell rate algorithm (GCRA). Each claim uses up one interval of time, and `rate_at` in
-- `meta` is the time in µs up to which the rate is used up.
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local limits = {}

local MAX_RUNNING_POLL_MS = 200 -- a caller has to poll, because no event says that a slot is free

-- Returns max-running, the rate's count, the rate's period in ms, the burst, `rate_at`, and the
-- time in ms when the rate last stopped a claim. A limit of 0 means no limit. `changes` are fields
-- that are about to be stored, and take precedence.
--
-- Refuses if one of the four settings is not a number. A damaged time reads as 0 instead.
function limits.read(changes)
  local names = { "max_running", "rate", "rate_period", "burst", "rate_at", "limited_at" }
  local values = redis.call("HMGET", redis_keys.meta, unpack(names))
  for i, name in ipairs(names) do
    local stored = changes and changes[name] or values[i] or "0"
    local is_setting = i <= 4
    values[i] = #stored < 20 and tonumber(stored:match("^%d+%.?%d*$")) or not is_setting and 0
      or queue.refuse("the queue's " .. name:gsub("_period", ""):gsub("_", "-") .. " setting is "
        .. "not a number. Nothing was changed. Set it again with qctl config.")
  end
  return unpack(values)
end

-- Returns the allowance, a table with:
--   allowed  how many claims the limits allow now
--   name     the limit that decides that number: "rate", "max-running", or nil for none
-- The other fields are for `charge` and `active_limit`.
function limits.allowance()
  local max_running, rate, period, burst, used_until, limited_at = limits.read()
  local allowance = { allowed = math.huge, limited_at = limited_at }
  if rate > 0 and period > 0 then
    local now = tonumber(clock.micros_text)
    local interval = 1000 * period / rate
    local burst_span = math.max(1, burst) * interval
    -- A waiting client always wakes a little late, which at a high rate would waste much of the
    -- rate. So at a high rate, a lateness of up to about 20 ms is credited.
    local is_just_late = now - used_until <= 20000 - interval / 10
    -- The stored time is beyond now + burst_span only if the rate was raised, or the clock was set
    -- back.
    allowance.used_until = math.min(is_just_late and used_until or math.max(now, used_until),
      now + burst_span)
    allowance.name, allowance.interval, allowance.burst_span = "rate", interval, burst_span
    local available = now - allowance.used_until + burst_span
    allowance.allowed = math.max(0, math.floor(available / interval + 1e-6))
    allowance.has_changed = allowance.used_until < used_until
  end
  local free_slots = max_running > 0
    and math.max(0, max_running - redis.call("ZCARD", redis_keys.leases))
  if free_slots and free_slots < math.max(1, allowance.allowed) then
    allowance.name, allowance.allowed = "max-running", free_slots
  end
  return allowance
end

-- Charges `claim_count` claims to the rate. Returns the ms after which the caller should try to
-- claim again.
function limits.charge(allowance, claim_count, was_rate_limited)
  local used_until = allowance.interval and allowance.used_until + claim_count * allowance.interval
  if used_until and (claim_count > 0 or allowance.has_changed) then
    redis.call("HSET", redis_keys.meta, "rate_at", string.format("%.1f", used_until))
  end
  if allowance.name ~= "rate" then
    return MAX_RUNNING_POLL_MS
  elseif was_rate_limited and math.abs(clock.ms - allowance.limited_at) > 250 then
    redis.call("HSET", redis_keys.meta, "limited_at", clock.ms_text)
  end
  local next_claim_at = used_until + allowance.interval - allowance.burst_span
  return math.max(1, math.ceil((next_claim_at - clock.micros_text) / 1000))
end

-- Returns the name of the limit that is keeping runnable messages waiting, or nil.
function limits.active_limit()
  local allowance = limits.allowance()
  if allowance.allowed == 0 then
    return allowance.name
  end
  return allowance.interval and clock.ms - allowance.limited_at < 500 and "rate" or nil
end

return limits
