-- Renews leases: each claim's deadline becomes now plus the lease. A claim that is past its
-- deadline is renewed too, as long as it has not been reclaimed.
--
-- Used by  `qctl renew`, and a worker's heartbeat.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the lease in ms, or 0 for the lease that each message was claimed with
--          2...  the receipts
-- Reply    A status for each receipt handled: "renewed", "cancelled" or "lost".
-- Cost     O(receipts), bounded. No envelope is read.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local missing_claim_status = require("lib.consume.missing_claim_status")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local requested_lease = ARGV[1]
local receipts = bounds.arguments(2)

queue.open("claims", "leases")

local statuses, claim_fields, lease_entries = {}, {}, {}
for i, header in ipairs(claims.read_headers(receipts)) do
  local claim = claims.parse(header)
  statuses[i] = claim and "renewed" or missing_claim_status(receipts[i])
  if claim then
    -- The header keeps the claim's original lease. A claim without one adopts the requested lease.
    local stored_lease = tonumber(claim.lease) > 0 and claim.lease or requested_lease
    local lease = tonumber(requested_lease ~= "0" and requested_lease or stored_lease)
    local deadline = clock.digits(lease > 0 and clock.ms + lease or 0)
    local filled = #claim_fields
    claim_fields[filled + 1] = receipts[i]
    claim_fields[filled + 2] = claim.replaced_prefix
      .. claims.header_start(deadline, stored_lease, claim.attempt, claim.owner)
      .. (claim.ordering_key and claims.KEY_SEPARATOR .. claim.ordering_key or "") .. "\t"
      .. claim.id
    lease_entries[filled + 1], lease_entries[filled + 2] = claims.lease_score(deadline), receipts[i]
  end
end

queue.run_even_if_full()
bounds.call_chunked("HSET", redis_keys.claims, claim_fields)
bounds.call_chunked("ZADD", redis_keys.leases, lease_entries)
return statuses
