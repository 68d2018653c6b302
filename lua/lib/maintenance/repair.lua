-- Repairs the sorted sets `leases`, `delayed` and `tickets` after a Redis key was evicted or
-- deleted.
--
-- A missing entry is rebuilt from the hash that has the message. An orphan, which is an entry whose
-- message is gone, is made due at once, so that the same sweep reports the loss.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local delayed = require("lib.states.delayed")
local incremental_scan = require("lib.util.incremental_scan")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local repair = {}

local SCAN_STEP = 4 -- small, because HSCAN also returns the envelopes

-- Returns how many entries are missing from `leases`, from `delayed` and from `tickets`.
function repair.count_missing_entries()
  return math.max(0, claims.count() - redis.call("ZCARD", redis_keys.leases)),
    math.max(0, redis.call("HLEN", redis_keys.waiting) - redis.call("ZCARD", redis_keys.delayed)),
    queue.uses_ordering and math.max(0, redis.call("HLEN", redis_keys.followers)
      + redis.call("ZCARD", redis_keys.blocked) - redis.call("ZCARD", redis_keys.tickets)) or 0
end

-- Returns how many entries of `leases` and of `delayed` have lost their message.
local function count_orphans()
  return math.max(0, redis.call("ZCARD", redis_keys.leases) - claims.count()),
    math.max(0, redis.call("ZCARD", redis_keys.delayed) - redis.call("HLEN", redis_keys.waiting))
end

-- Returns the number of all missing entries and orphans.
function repair.count_problems()
  local missing_leases, missing_tokens, missing_entries = repair.count_missing_entries()
  local orphaned_leases, orphaned_tokens = count_orphans()
  return missing_leases + missing_tokens + missing_entries + orphaned_leases + orphaned_tokens
end

-- Whether a hash lacks the field. HGET would read a whole envelope, and a worker with the least
-- rights may not run HEXISTS. So this tries to create the field, and deletes it again.
local function is_gone(redis_key, field)
  return redis.call("HSETNX", redis_key, field, "") == 1
    and redis.call("HDEL", redis_key, field) == 1
end

local function make_orphans_due()
  local orphaned_leases, orphaned_tokens = count_orphans()
  if orphaned_leases > 0 then
    incremental_scan("leases", bounds.COUNT, bounds.COUNT, function(receipt)
      if is_gone(redis_keys.claims, receipt)
        or is_gone(redis_keys.claims, receipt .. claims.ENVELOPE_SUFFIX) then
        redis.call("ZADD", redis_keys.leases, "XX", "1", receipt)
      end
    end)
  end
  if orphaned_tokens > 0 then
    incremental_scan("delayed", bounds.COUNT, bounds.COUNT, function(token)
      if is_gone(redis_keys.waiting, token) then
        redis.call("ZADD", redis_keys.delayed, "XX", "1", token)
      end
    end)
  end
end

-- Does a bounded share of the repairs. Returns how many entries it restored.
function repair.run()
  local missing_leases, missing_tokens, missing_entries = repair.count_missing_entries()
  local restored = 0
  if missing_leases > 0 then
    incremental_scan("claims", bounds.COUNT, SCAN_STEP, function(field)
      local receipt = field:gsub(claims.ENVELOPE_SUFFIX .. "$", "")
      local claim = claims.parse(redis.call("HGET", redis_keys.claims, receipt))
      local score = claim and claims.lease_score(claim.deadline) or "1"
      restored = restored + redis.call("ZADD", redis_keys.leases, "NX", score, receipt)
    end)
  end
  if missing_tokens > 0 then
    incremental_scan("waiting", bounds.COUNT, SCAN_STEP, function(token)
      restored = restored
        + redis.call("ZADD", redis_keys.delayed, "NX", delayed.due_of(token), token)
    end)
  end
  for _, key_name in ipairs(missing_entries > 0 and { "blocked", "followers" } or {}) do
    incremental_scan(key_name, bounds.COUNT, SCAN_STEP, function(order_entry)
      restored = restored + redis.call("ZADD", redis_keys.tickets, "NX", "0", order_entry)
    end)
  end
  make_orphans_due()
  return restored
end

return repair
