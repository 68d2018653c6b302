-- Rebuilds the sorted sets from the hashes that they index, after one was evicted or deleted.
local bounds = require("lib.bounds")
local claims = require("lib.claims")
local delayed = require("lib.delayed")
local queue = require("lib.queue")
local scan = require("lib.scan")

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

function repair.total()
  local leases, tokens, tickets = repair.needed()
  return leases + tokens + tickets
end

-- Returns how many entries it restored.
function repair.run()
  local leases, tokens, tickets = repair.needed()
  local restored = 0
  if leases > 0 then
    scan("claims", bounds.COUNT, STEP, function(field)
      local receipt = field:gsub(claims.ENVELOPE .. "$", "")
      local claim = claims.parse(redis.call("HGET", keys.claims, receipt))
      local score = claim and claims.score(claim.deadline) or "1"
      restored = restored + redis.call("ZADD", keys.leases, "NX", score, receipt)
    end)
  end
  if tokens > 0 then
    scan("waiting", bounds.COUNT, STEP, function(token)
      restored = restored + redis.call("ZADD", keys.delayed, "NX", delayed.due_of(token), token)
    end)
  end
  for _, part in ipairs(tickets > 0 and { "blocked", "followers" } or {}) do
    scan(part, bounds.COUNT, STEP, function(ticket)
      restored = restored + redis.call("ZADD", keys.tickets, "NX", "0", ticket)
    end)
  end
  return restored
end

return repair
