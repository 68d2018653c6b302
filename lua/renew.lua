-- Moves deadlines to now + lease. A claim that is past its deadline but not reclaimed is renewed.
--
-- KEYS   the queue's
-- ARGV   lease in ms (0 for the lease it was claimed with), receipts
-- Reply  "renewed", "cancelled" or "lost" for each receipt handled
-- Cost   O(receipts), bounded; reads no envelope
-- Repeat safe
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local missing_claim_status = require("lib.consume.missing_claim_status")
local queue = require("lib.queue")

local keys = queue.keys
local asked, receipts = ARGV[1], bounds.arguments(2)

queue.open("claims", "leases")

local statuses, headers, leases = {}, {}, {}
for i, header in ipairs(claims.headers(receipts)) do
  local claim = claims.parse(header)
  statuses[i] = claim and "renewed" or missing_claim_status(receipts[i])
  if claim then
    local usual = tonumber(claim.lease) > 0 and claim.lease or asked
    local lease = tonumber(asked ~= "0" and asked or usual)
    local deadline = clock.digits(lease > 0 and clock.ms + lease or 0)
    local n = #headers
    headers[n + 1] = receipts[i]
    headers[n + 2] = claim.mark .. claims.header_start(deadline, usual, claim.attempt, claim.owner)
      .. (claim.key and "\31" .. claim.key or "") .. "\t" .. claim.id
    leases[n + 1], leases[n + 2] = claims.score(deadline), receipts[i]
  end
end

queue.run_even_if_full()
bounds.call("HSET", keys.claims, headers)
bounds.call("ZADD", keys.leases, leases)
return statuses
