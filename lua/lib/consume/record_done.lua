-- The rarer work of an ack. It stores the outcome of a tracked message. And it lets the ack of a
-- finished job override a cancel that came too late to stop the job.
local claims = require("lib.states.claims")
local index = require("lib.index.index")
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")
local write_journal = require("lib.history.write_journal")

local redis_keys = queue.redis_keys

-- Handles the ack of a cancelled claim. The ack overrides the cancel, unless the cancel has already
-- been reported: by a `wait` (see inspect/outcome.lua), or by the completion of a batch.
--
-- Returns whether the ack overrides the cancel. If so, also returns the id's outcome, provided that
-- the outcome is still that of the cancelled claim.
local function override_cancel(claim, receipt)
  local outcome = queue.uses_tracking and outcomes.read(claim.id)
  if not (outcome and outcome.state == "cancelled" and outcome.receipt == receipt) then
    outcome = false
  end
  local record_text = redis.call("HGET", redis_keys.ids, claim.id) or ""
  local final_state = record_text:match("\n=(.*)")
  local batches = require("lib.batches.batches")
  local batch_number = queue.uses_batches and batches.number_in(record_text)
  local is_batch_complete = batch_number and not batches.unfinished_of(record_text)
  local is_told = outcome and outcome.is_told or final_state == "cancelled " .. receipt .. " told"
  if is_told or is_batch_complete then
    local reporter = is_told and "a wait" or "its batch"
    write_journal("acked", { claim },
      "the job finished in spite of the cancel, which " .. reporter .. " had already reported")
    return false
  end
  write_journal("acked", { claim }, "the job finished before the cancel reached it")
  redis.call("HDEL", redis_keys.cancels, receipt)
  if final_state == "cancelled " .. receipt then
    index.move_ids({ claim.id }, nil, nil, "ended", "done")
  end
  return true, outcome
end

-- `receipts`, `statuses` and `headers` are parallel lists, as `settle.claims` gives them.
-- `result_kind` says what `result` is:
--   "whole"    the job's result
--   "tail"     the end of a result that is too large
--   "missing"  the reason why there is no result
--   "none"     nil
-- Updates `statuses` in place. Returns the receipts whose ack overrode a cancel.
return function(receipts, statuses, headers, result, result_kind)
  local tracked_claims, overriding = {}, {}
  for i, status in ipairs(statuses) do
    local claim = status == "acked" and queue.uses_tracking and claims.parse(headers[i])
      or status == "cancelled" and claims.parse(redis.call("HGET", redis_keys.cancels, receipts[i]))
    if claim and status == "cancelled" then
      local overrides, outcome = override_cancel(claim, receipts[i])
      if overrides then
        statuses[i] = "acked"
        overriding[#overriding + 1] = receipts[i]
      end
      -- Without such an outcome, there is nothing to store for this claim.
      claim = outcome and claim
    end
    -- A replaced message is not done until its next run ends.
    if claim and not claim.replacement then
      claim[result_kind == "missing" and "result_error" or "result"] = result
      claim.is_truncated, tracked_claims[#tracked_claims + 1] = result_kind == "tail" or nil, claim
    end
  end
  if #tracked_claims > 0 then
    -- The id's record outlives the outcome. "tracked" tells a later `wait` that the result has
    -- expired, so that the `wait` does not report an empty result.
    index.move_ids(outcomes.apply_event("acked", tracked_claims), nil, nil, "ended", "done tracked")
  end
  return overriding
end
