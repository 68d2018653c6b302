-- The settlements of messages that are not done. Each returns statuses and bytes, as settle.each.
local clock = require("lib.util.clock")
local delayed = require("lib.states.delayed")
local record_event = require("lib.history.record_event")
local attempt_fields = require("lib.format.attempt_fields")
local dead_letters = require("lib.states.dead_letters")
local pending = require("lib.states.pending")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")
local settle = require("lib.consume.settle")

local reject_release = {}

-- Doubles with each attempt. Drawn from the upper half of that span, within the queue's range.
local function backoff(settings, attempt)
  local longest = math.min(settings.backoff_max,
    math.max(1, settings.backoff_min) * 2 ^ math.min(attempt, 60))
  local shortest = math.max(settings.backoff_min, longest / 2)
  return math.floor(shortest + math.random() * (longest - shortest))
end

-- Fails messages, or with `retry` delays them by the backoff while attempts last.
function reject_release.reject(receipts, settings, retry, reason)
  local retrying, failed = {}, {}
  local statuses, bytes = settle.each(retry and "retry" or "reject", receipts, function(claim)
    if claim.replacement then
      local replaced_claims = require("lib.produce.replaced_claims")
      replaced_claims.requeue(claim)
      retrying[#retrying + 1] = claim
      return "retrying"
    elseif retry and claim.attempt < settings.max_attempts then
      local is_last_next = claim.attempt + 1 == settings.max_attempts
      claim.envelope = attempt_fields.with_attempts(claim.envelope, claim.attempt, is_last_next)
      delayed.add(claim, clock.ms + backoff(settings, claim.attempt))
      retrying[#retrying + 1] = claim
      return "retrying"
    end
    local started
    if queue.orders then
      local ordering = require("lib.ordering.ordering")
      started = ordering.park("failed", claim)
    end
    claim.reason = reason
    dead_letters.add("failed", claim)
    failed[#failed + 1] = claim
    return "failed", started
  end)
  queue.count("rescheduled", #retrying)
  queue.count("failed", #failed)
  record_event("retrying", retrying, reason)
  record_event("failed", failed, reason)
  return statuses, bytes
end

-- Gives messages back, with no attempt spent.
function reject_release.release(receipts, delay, front)
  local released = {}
  local statuses, bytes = settle.each("release", receipts, function(claim)
    if claim.replacement then
      local replaced_claims = require("lib.produce.replaced_claims")
      replaced_claims.requeue(claim)
    elseif delay > 0 then
      delayed.add(claim, clock.ms + delay, front)
    else
      claim.envelope = ready_at.after_claim(claim.envelope, claim.handle)
      pending.push({ claim }, front)
    end
    released[#released + 1] = claim
    return "released"
  end)
  queue.count("released", #released)
  record_event("released", released, delay > 0 and string.format("put off for %gs", delay / 1000) or "")
  return statuses, bytes
end

return reject_release
