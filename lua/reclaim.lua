-- One sweep. It takes back expired claims, earliest deadline first, and queues their messages at
-- the back of pending. A message that is out of attempts is quarantined instead.
--
-- A sweep also repairs lost sorted sets, moves due messages to pending, and does the maintenance in
-- lib/maintenance/run_maintenance.lua.
--
-- Used by  `qctl reclaim`, `qctl drain`, and every worker at intervals.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the most claims to take back in the mode "any"
--          2     the cutoff in ms, or 0 for now. A lease that ends by the cutoff has expired
--          3     the age in ms from which claims without a lease are taken back too, or -1 for
--                never
--          4     the mode: "any" for all claims that qualify, "chosen" for the given receipts if
--                they qualify, or "forced" for the given receipts whatever their lease
--          5     the operator
--          6...  the receipts
-- Reply    1   the cutoff that was used
--          2   the time in ms
--          3   the ids that were requeued
--          4   the ids that were quarantined
--          5   how many claims still qualify, plus how many repairs are left
--          6   how many claims have no lease
--          7   how many entries of sorted sets were repaired
--          8   whether maintenance is left (0|1)
--          9   whether the outbox has transfers (0|1)
--          10  how many due messages were moved to pending
--          11  whether the queue uses ordering keys (0|1)
--          12  how many stranded ordering keys were freed
--          13  whether this sweep has completed the migration (0|1)
--          14  when the next tick of a schedule is due, in ms, or 0 if there is none
-- Cost     O(claims taken back), bounded.
-- Repeat   Safe. A repeat takes the next claims.
local attempt_fields = require("lib.format.attempt_fields")
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local dead_letters = require("lib.states.dead_letters")
local delayed = require("lib.states.delayed")
local envelope = require("lib.format.envelope")
local pending = require("lib.states.pending")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")
local record_event = require("lib.history.record_event")
local repair = require("lib.maintenance.repair")
local run_maintenance = require("lib.maintenance.run_maintenance")
local sorted_sets = require("lib.util.sorted_sets")

local redis_keys = queue.redis_keys
local limit = math.min(tonumber(ARGV[1]), bounds.COUNT)
local cutoff = ARGV[2] == "0" and clock.ms or math.min(tonumber(ARGV[2]), clock.ms)
local unleased_age = tonumber(ARGV[3])
local mode = ARGV[4]
local operator = ARGV[5]
local given_receipts = bounds.arguments(6)

queue.open("pending", "claims", "leases", "delayed", "waiting", "quarantine")
local settings = policy.read()

-- A receipt begins with the time of its claim in microseconds, so the receipts that are old enough
-- sort before this text.
local receipt_cutoff = unleased_age >= 0
  and string.format("%016.0f", math.max(0, cutoff - unleased_age + 1) * 1000)

-- Returns how many leases have expired, and how many claims without a lease are old enough.
local function count_qualifying()
  local leased_count = redis.call("ZCOUNT", redis_keys.leases, "-inf", "(+inf")
  local expired = redis.call("ZCOUNT", redis_keys.leases, "-inf", clock.digits(cutoff))
  local unleased = receipt_cutoff
    and sorted_sets.count_through(redis_keys.leases, "+inf", receipt_cutoff) - leased_count or 0
  return expired, unleased
end

local function qualifies(receipt)
  local deadline = tonumber(redis.call("ZSCORE", redis_keys.leases, receipt))
  return deadline and (mode == "forced" or deadline <= cutoff
    or deadline == math.huge and receipt_cutoff and receipt < receipt_cutoff)
end

-- Returns the receipts of the claims to take back.
local function select_receipts()
  local receipts = {}
  if mode == "any" then
    local expired, unleased = count_qualifying()
    receipts = redis.call("ZRANGEBYSCORE", redis_keys.leases, "-inf", "+inf",
      "LIMIT", 0, math.min(limit, expired))
    for _, receipt in ipairs(redis.call("ZRANGEBYSCORE", redis_keys.leases, "+inf", "+inf",
      "LIMIT", 0, math.min(limit - #receipts, unleased))) do
      receipts[#receipts + 1] = receipt
    end
  end
  for _, receipt in ipairs(given_receipts) do
    receipts[#receipts + 1] = qualifies(receipt) and receipt or nil
  end
  return receipts
end

-- If the header is lost or corrupt, the id and the attempt are read from the envelope.
local function parse_claim(header, envelope_text)
  local claim = claims.parse(header)
  if not claim then
    local id, attempts_spent = envelope.read(envelope_text or "")
    claim = { id = id or "", attempt = (attempts_spent or 0) + 1, unreadable = not id }
  end
  return claim
end

queue.run_even_if_full()
local repaired = repair.run()
local broken_count, promoted_count = delayed.promote()

local receipts = select_receipts()
local handled_receipts = {}
local to_push = {}
local requeued_ids = {}
local quarantined_ids = {}
local bytes = 0
local leased_claims, unleased_claims = {}, {}
for i, header in ipairs(claims.read_headers(receipts)) do
  local envelope_text = claims.read_envelope(receipts[i])
  local claim = parse_claim(header, envelope_text)
  claim.part, claim.handle, claim.envelope = "claimed", receipts[i], envelope_text
  if not envelope_text or claim.unreadable then
    claim.reason = "broken state: receipt " .. receipts[i] .. " has lost its claim"
    claim.unreadable = true
  elseif not claim.replacement and claim.attempt >= settings.max_attempts then
    claim.reason = "out of attempts: never settled, max-attempts is " .. settings.max_attempts
  end
  if claim.reason then
    if queue.uses_ordering then
      local ordering = require("lib.ordering.ordering")
      bytes = bytes + ordering.prepare_dead_letter("quarantine", claim)
    end
    dead_letters.add("quarantine", claim)
    record_event("quarantined", { claim }, claim.reason)
    quarantined_ids[#quarantined_ids + 1] = claim.id
  else
    if claim.replacement then
      local replaced_claims = require("lib.produce.replaced_claims")
      replaced_claims.requeue(claim)
    else
      claim.envelope = attempt_fields.with_attempts(envelope_text, claim.attempt)
      claim.envelope = ready_at.after_claim(claim.envelope, receipts[i])
      to_push[#to_push + 1] = claim
    end
    requeued_ids[#requeued_ids + 1] = claim.id
    local group = claim.deadline == "0" and unleased_claims or leased_claims
    group[#group + 1] = claim
  end
  handled_receipts[i] = receipts[i]
  bytes = bytes + #(envelope_text or "")
  if bytes >= bounds.BYTES then
    break
  end
end
pending.push(to_push)
claims.remove(handled_receipts)
queue.add_to_counter("reclaimed", #requeued_ids)
queue.add_to_counter("quarantined", #quarantined_ids)
record_event("reclaimed", leased_claims,
  mode == "forced" and "forced by " .. operator or "its lease expired")
record_event("reclaimed", unleased_claims, "it had no lease, and was taken back by " .. operator)
local has_due = promoted_count > 0
  and redis.call("ZCOUNT", redis_keys.delayed, "-inf", clock.digits(cutoff)) > 0
local has_more_maintenance, freed_keys, has_migrated = run_maintenance(settings, operator)
has_more_maintenance = has_more_maintenance or has_due

for _ = 1, broken_count do
  -- The id of a delayed message that has lost its envelope is unknown.
  quarantined_ids[#quarantined_ids + 1] = ""
end
local next_tick_at = 0
if redis.call("TYPE", redis_keys.schedules).ok == "hash" then
  local schedules = require("lib.schedules.schedules")
  -- inspect/summary.lua reports a Redis key of the wrong type, which must not stop a sweep.
  if pcall(schedules.check_types) then
    local restored = schedules.repair()
    repaired, has_more_maintenance = repaired + restored, has_more_maintenance or restored > 0
    local name, due = schedules.first_due("-inf")
    next_tick_at = name and math.max(1, due) or 0
  end
end
local expired, unleased = count_qualifying()
return {
  cutoff,
  clock.ms,
  requeued_ids,
  quarantined_ids,
  expired + unleased + repair.count_problems(),
  redis.call("ZCOUNT", redis_keys.leases, "+inf", "+inf"),
  repaired,
  has_more_maintenance and 1 or 0,
  redis.call("TYPE", redis_keys.outbox).ok == "hash" and 1 or 0,
  promoted_count,
  queue.uses_ordering and 1 or 0,
  freed_keys,
  has_migrated and 1 or 0,
  next_tick_at,
}
