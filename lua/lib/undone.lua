-- The settlements of messages that are not done. Each returns statuses and bytes, as settle.each.
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local history = require("lib.history")
local marks = require("lib.marks")
local parked = require("lib.parked")
local pending = require("lib.pending")
local queue = require("lib.queue")
local ready = require("lib.ready")
local settle = require("lib.settle")

local undone = {}

-- Doubles with each attempt. Drawn from the upper half of that span, within the queue's range.
local function backoff(settings, attempt)
  local longest = math.min(settings.backoff_max,
    math.max(1, settings.backoff_min) * 2 ^ math.min(attempt, 60))
  local shortest = math.max(settings.backoff_min, longest / 2)
  return math.floor(shortest + math.random() * (longest - shortest))
end

-- Fails messages, or with `retry` delays them by the backoff while attempts last.
function undone.reject(receipts, settings, retry, reason)
  local retrying, failed = {}, {}
  local statuses, bytes = settle.each(retry and "retry" or "reject", receipts, function(claim)
    if claim.replacement then
      local follow_up = require("lib.follow_up")
      follow_up.requeue(claim)
      retrying[#retrying + 1] = claim
      return "retrying"
    elseif retry and claim.attempt < settings.max_attempts then
      local is_last_next = claim.attempt + 1 == settings.max_attempts
      claim.envelope = marks.with_attempts(claim.envelope, claim.attempt, is_last_next)
      delayed.add(claim, clock.ms + backoff(settings, claim.attempt))
      retrying[#retrying + 1] = claim
      return "retrying"
    end
    local started
    if queue.orders then
      local order = require("lib.order")
      started = order.park("failed", claim)
    end
    claim.reason = reason
    parked.add("failed", claim)
    failed[#failed + 1] = claim
    return "failed", started
  end)
  queue.count("rescheduled", #retrying)
  queue.count("failed", #failed)
  history("retrying", retrying, reason)
  history("failed", failed, reason)
  return statuses, bytes
end

-- Gives messages back, with no attempt spent.
function undone.release(receipts, delay, front)
  local released = {}
  local statuses, bytes = settle.each("release", receipts, function(claim)
    if claim.replacement then
      local follow_up = require("lib.follow_up")
      follow_up.requeue(claim)
    elseif delay > 0 then
      delayed.add(claim, clock.ms + delay, front)
    else
      claim.envelope = ready.after_claim(claim.envelope, claim.handle)
      pending.push({ claim }, front)
    end
    released[#released + 1] = claim
    return "released"
  end)
  queue.count("released", #released)
  history("released", released, delay > 0 and string.format("put off for %gs", delay / 1000) or "")
  return statuses, bytes
end

return undone
