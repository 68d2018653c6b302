-- Takes back expired claims, earliest deadline first, and queues them at the back of pending.
-- It also does a queue's upkeep: repairs lost indexes, moves due messages, frees keys, prunes old
-- ids and outcomes, and migrates a queue of an older format.
--
-- KEYS   the queue's
-- ARGV   limit; cutoff in ms (0 for now); age in ms from which claims without a lease are taken
--        too (-1 for never); mode; the operator; receipts. The mode is "any", "chosen" (only these
--        receipts, if they qualify) or "forced" (these receipts, whatever their lease)
-- Reply  the cutoff used, the time, ids requeued, ids quarantined, claims that still qualify,
--        claims without a lease, index entries repaired, whether upkeep is left (0|1),
--        whether the outbox holds anything (0|1), due messages moved, whether the queue has
--        ordering keys (0|1), how many stranded ones it freed, and whether it has completed the
--        index (0|1)
-- Cost   O(limit), bounded
-- Repeat safe: it takes the next ones
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local delayed = require("lib.states.delayed")
local envelope = require("lib.format.envelope")
local record_event = require("lib.history.record_event")
local attempt_fields = require("lib.format.attempt_fields")
local dead_letters = require("lib.states.dead_letters")
local pending = require("lib.states.pending")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local sorted_sets = require("lib.util.sorted_sets")
local ready_at = require("lib.format.ready_at")
local repair = require("lib.maintenance.repair")
local run_maintenance = require("lib.maintenance.run_maintenance")

local keys = queue.keys
local limit = math.min(tonumber(ARGV[1]), bounds.COUNT)
local cutoff = ARGV[2] == "0" and clock.ms or math.min(tonumber(ARGV[2]), clock.ms)
local age, mode, operator, chosen = tonumber(ARGV[3]), ARGV[4], ARGV[5], bounds.arguments(6)

queue.open("pending", "claims", "leases", "delayed", "waiting", "quarantine")
local settings = policy.read()

-- Receipts begin with their claim time, so those that are old enough sort before this.
local old_enough = age >= 0 and string.format("%016.0f", math.max(0, cutoff - age + 1) * 1000)

-- How many leases have expired, and how many claims without one are old enough.
local function qualifying()
  local leased = redis.call("ZCOUNT", keys.leases, "-inf", "(+inf")
  return redis.call("ZCOUNT", keys.leases, "-inf", clock.digits(cutoff)),
    old_enough and sorted_sets.through(keys.leases, "+inf", old_enough) - leased or 0
end

local function qualifies(receipt)
  local deadline = tonumber(redis.call("ZSCORE", keys.leases, receipt))
  return deadline and (mode == "forced" or deadline <= cutoff
    or deadline == math.huge and old_enough and receipt < old_enough)
end

local function select_receipts()
  local receipts = {}
  if mode == "any" then
    local expired, unleased = qualifying()
    receipts = redis.call("ZRANGEBYSCORE", keys.leases, "-inf", "+inf",
      "LIMIT", 0, math.min(limit, expired))
    for _, receipt in ipairs(redis.call("ZRANGEBYSCORE", keys.leases, "+inf", "+inf",
      "LIMIT", 0, math.min(limit - #receipts, unleased))) do
      receipts[#receipts + 1] = receipt
    end
  end
  for _, receipt in ipairs(chosen) do
    receipts[#receipts + 1] = qualifies(receipt) and receipt or nil
  end
  return receipts
end

-- Without its header, a claim is still known by its envelope.
local function claim_of(header, text)
  local claim = claims.parse(header)
  if not claim then
    local id, spent = envelope.read(text or "")
    claim = { id = id or "", attempt = (spent or 0) + 1, unreadable = not id }
  end
  return claim
end

queue.run_even_if_full()
local repaired = repair.run()
local broken, promoted = delayed.promote()

local receipts = select_receipts()
local handled, returning, requeued, quarantined, bytes = {}, {}, {}, {}, 0
local leased, unleased_claims = {}, {}
for i, header in ipairs(claims.headers(receipts)) do
  local text = claims.envelope(receipts[i])
  local claim = claim_of(header, text)
  claim.part, claim.handle, claim.envelope = "claimed", receipts[i], text
  if not text or claim.unreadable then
    claim.reason = "broken state: receipt " .. receipts[i] .. " has lost its claim"
    claim.unreadable = true
  elseif not claim.replacement and claim.attempt >= settings.max_attempts then
    claim.reason = "out of attempts: never settled, max-attempts is " .. settings.max_attempts
  end
  if claim.reason then
    if queue.orders then
      local ordering = require("lib.ordering.ordering")
      bytes = bytes + ordering.park("quarantine", claim)
    end
    dead_letters.add("quarantine", claim)
    record_event("quarantined", { claim }, claim.reason)
    quarantined[#quarantined + 1] = claim.id
  else
    if claim.replacement then
      local replaced_claims = require("lib.produce.replaced_claims")
      replaced_claims.requeue(claim)
    else
      claim.envelope = ready_at.after_claim(attempt_fields.with_attempts(text, claim.attempt), receipts[i])
      returning[#returning + 1] = claim
    end
    requeued[#requeued + 1] = claim.id
    local kind = claim.deadline == "0" and unleased_claims or leased
    kind[#kind + 1] = claim
  end
  handled[i], bytes = receipts[i], bytes + #(text or "")
  if bytes >= bounds.BYTES then
    break
  end
end
pending.push(returning)
claims.remove(handled)
queue.count("reclaimed", #requeued)
queue.count("quarantined", #quarantined)
record_event("reclaimed", leased, mode == "forced" and "forced by " .. operator or "its lease expired")
record_event("reclaimed", unleased_claims, "it had no lease, and was taken back by " .. operator)
local has_due = promoted > 0
  and redis.call("ZCOUNT", keys.delayed, "-inf", clock.digits(cutoff)) > 0
local has_upkeep, freed_keys, has_migrated = run_maintenance(settings, operator)
has_upkeep = has_upkeep or has_due

for _ = 1, broken do
  quarantined[#quarantined + 1] = "" -- a delayed message without its envelope has no known id
end
local expired, unleased = qualifying()
return {
  cutoff, clock.ms, requeued, quarantined, expired + unleased + repair.total(),
  redis.call("ZCOUNT", keys.leases, "+inf", "+inf"), repaired, has_upkeep and 1 or 0,
  redis.call("TYPE", keys.outbox).ok == "hash" and 1 or 0, promoted,
  queue.orders and 1 or 0, freed_keys, has_migrated and 1 or 0,
}
