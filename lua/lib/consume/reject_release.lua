-- The two settlements for a message that is not done: reject and release.
local attempt_fields = require("lib.format.attempt_fields")
local clock = require("lib.util.clock")
local dead_letters = require("lib.states.dead_letters")
local delayed = require("lib.states.delayed")
local pending = require("lib.states.pending")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")
local record_event = require("lib.history.record_event")
local settle = require("lib.consume.settle")

local reject_release = {}

-- Returns the delay in ms before the next attempt. The upper limit doubles with each attempt. The
-- delay is drawn at random from the upper half below that limit, and stays within the queue's
-- backoff range.
local function backoff(settings, attempt)
  local longest = math.min(settings.backoff_max,
    math.max(1, settings.backoff_min) * 2 ^ math.min(attempt, 60))
  local shortest = math.max(settings.backoff_min, longest / 2)
  return math.floor(shortest + math.random() * (longest - shortest))
end

-- Fails the claimed messages. With `may_retry`, a message that has attempts left is delayed by the
-- backoff instead. A message that was replaced during its claim always runs again. Returns the
-- statuses and the bytes moved, as `settle.claims` does.
function reject_release.reject(receipts, settings, may_retry, reason)
  local retrying, failed = {}, {}
  local statuses, bytes = settle.claims(may_retry and "retry" or "reject", receipts, function(claim)
    if claim.replacement then
      local replaced_claims = require("lib.produce.replaced_claims")
      replaced_claims.requeue(claim)
      retrying[#retrying + 1] = claim
      return "retrying"
    elseif may_retry and claim.attempt < settings.max_attempts then
      local is_next_attempt_last = claim.attempt + 1 == settings.max_attempts
      claim.envelope = attempt_fields.with_attempts(claim.envelope, claim.attempt,
        is_next_attempt_last)
      delayed.add(claim, clock.ms + backoff(settings, claim.attempt))
      retrying[#retrying + 1] = claim
      return "retrying"
    end
    local successor_bytes
    if queue.uses_ordering then
      local ordering = require("lib.ordering.ordering")
      successor_bytes = ordering.prepare_dead_letter("failed", claim)
    end
    claim.reason = reason
    dead_letters.add("failed", claim)
    failed[#failed + 1] = claim
    return "failed", successor_bytes
  end)
  queue.add_to_counter("rescheduled", #retrying)
  queue.add_to_counter("failed", #failed)
  record_event("retrying", retrying, reason)
  record_event("failed", failed, reason)
  return statuses, bytes
end

-- Gives the claimed messages back without spending an attempt. Returns the statuses and the bytes
-- moved, as `settle.claims` does.
function reject_release.release(receipts, delay_ms, to_front)
  local released = {}
  local statuses, bytes = settle.claims("release", receipts, function(claim)
    if claim.replacement then
      local replaced_claims = require("lib.produce.replaced_claims")
      replaced_claims.requeue(claim)
    elseif delay_ms > 0 then
      delayed.add(claim, clock.ms + delay_ms, to_front)
    else
      claim.envelope = ready_at.after_claim(claim.envelope, claim.handle)
      pending.push({ claim }, to_front)
    end
    released[#released + 1] = claim
    return "released"
  end)
  queue.add_to_counter("released", #released)
  local reason = delay_ms > 0 and string.format("put off for %gs", delay_ms / 1000) or ""
  record_event("released", released, reason)
  return statuses, bytes
end

return reject_release
