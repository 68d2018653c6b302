-- Rebuilds the sorted sets from the hashes that they index, after one was evicted or deleted.
-- An index entry whose message is gone is made due, so that the same sweep reports the loss.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local delayed = require("lib.states.delayed")
local queue = require("lib.queue")
local incremental_scan = require("lib.util.incremental_scan")

local keys = queue.keys
local repair = {}

local STEP = 4 -- HSCAN brings the envelopes along, so few at a time

-- How many claims, delayed messages and tickets have no entry in their sorted set.
function repair.needed()
  return math.max(0, claims.total() - redis.call("ZCARD", keys.leases)),
    math.max(0, redis.call("HLEN", keys.waiting) - redis.call("ZCARD", keys.delayed)),
    queue.orders and math.max(0, redis.call("HLEN", keys.followers)
      + redis.call("ZCARD", keys.blocked) - redis.call("ZCARD", keys.tickets)) or 0
end

-- How many entries of `leases` and of `delayed` have lost their message.
local function orphans()
  return math.max(0, redis.call("ZCARD", keys.leases) - claims.total()),
    math.max(0, redis.call("ZCARD", keys.delayed) - redis.call("HLEN", keys.waiting))
end

function repair.total()
  local leases, tokens, tickets = repair.needed()
  local orphaned_leases, orphaned_tokens = orphans()
  return leases + tokens + tickets + orphaned_leases + orphaned_tokens
end

-- Unlike HGET, this reads no envelope. Unlike HEXISTS, it is among a worker's least rights.
local function is_gone(key, field)
  return redis.call("HSETNX", key, field, "") == 1 and redis.call("HDEL", key, field) == 1
end

local function make_orphans_due()
  local leases, tokens = orphans()
  if leases > 0 then
    incremental_scan("leases", bounds.COUNT, bounds.COUNT, function(receipt)
      if is_gone(keys.claims, receipt) or is_gone(keys.claims, receipt .. claims.ENVELOPE) then
        redis.call("ZADD", keys.leases, "XX", "1", receipt)
      end
    end)
  end
  if tokens > 0 then
    incremental_scan("delayed", bounds.COUNT, bounds.COUNT, function(token)
      if is_gone(keys.waiting, token) then
        redis.call("ZADD", keys.delayed, "XX", "1", token)
      end
    end)
  end
end

-- Returns how many entries it restored.
function repair.run()
  local leases, tokens, tickets = repair.needed()
  local restored = 0
  if leases > 0 then
    incremental_scan("claims", bounds.COUNT, STEP, function(field)
      local receipt = field:gsub(claims.ENVELOPE .. "$", "")
      local claim = claims.parse(redis.call("HGET", keys.claims, receipt))
      local score = claim and claims.score(claim.deadline) or "1"
      restored = restored + redis.call("ZADD", keys.leases, "NX", score, receipt)
    end)
  end
  if tokens > 0 then
    incremental_scan("waiting", bounds.COUNT, STEP, function(token)
      restored = restored + redis.call("ZADD", keys.delayed, "NX", delayed.due_of(token), token)
    end)
  end
  for _, part in ipairs(tickets > 0 and { "blocked", "followers" } or {}) do
    incremental_scan(part, bounds.COUNT, STEP, function(ticket)
      restored = restored + redis.call("ZADD", keys.tickets, "NX", "0", ticket)
    end)
  end
  make_orphans_due()
  return restored
end

return repair
