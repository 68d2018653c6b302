-- Fails claimed messages, or with retry delays them by the queue's backoff while attempts last.
--
-- KEYS   the queue's
-- ARGV   retry (0|1), reason, random seed (before Redis 7 every run has the same), receipts
-- Reply  "failed", "retrying", "already" or "lost" for each receipt handled
-- Cost   O(receipts), bounded
-- Repeat safe
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local envelope = require("lib.envelope")
local parked = require("lib.parked")
local policy = require("lib.policy")
local queue = require("lib.queue")
local settle = require("lib.settle")

local retry, reason, seed = ARGV[1] == "1", ARGV[2], tonumber(ARGV[3])
local receipts = bounds.arguments(4)

queue.open("claims", "leases", "settled", "delayed", "waiting", "failed")
local settings = policy.read()
math.randomseed(seed)

-- Doubles with each attempt. Drawn from the upper half of that span, within the queue's range.
local function backoff(attempt)
  local longest = math.min(settings.backoff_max,
    math.max(1, settings.backoff_min) * 2 ^ math.min(attempt, 60))
  local shortest = math.max(settings.backoff_min, longest / 2)
  return math.floor(shortest + math.random() * (longest - shortest))
end

queue.run_even_if_full()
local retrying = 0
local statuses, count = settle.each(retry and "retry" or "reject", receipts, function(claim)
  if retry and claim.attempt < settings.max_attempts then
    local text = envelope.with_attempts(claim.envelope, claim.attempt)
    delayed.add(text, clock.ms + backoff(claim.attempt))
    retrying = retrying + 1
    return "retrying"
  end
  claim.reason = reason
  parked.add(queue.keys.failed, claim)
  return "failed"
end)
queue.count("rescheduled", retrying)
queue.count("failed", count - retrying)
return statuses
