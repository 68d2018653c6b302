-- What an ack has to do beyond dropping its claim: keep the outcome of a tracked message, and let a
-- job that has finished win over a cancel that came too late to stop it.
local claims = require("lib.states.claims")
local index = require("lib.index.index")
local write_journal = require("lib.history.write_journal")
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")

local keys = queue.keys

-- Returns whether the ack wins, and whether the id's outcome is still that of the cancelled claim.
local function override_cancel(claim, receipt)
  local record = queue.tracks and outcomes.read(claim.id)
  record = record and record.state == "cancelled" and record.receipt == receipt and record
  local ending = (redis.call("HGET", keys.ids, claim.id) or ""):match("\n=(.*)")
  if record and record.is_told or ending == "cancelled " .. receipt .. " told" then
    write_journal("acked", { claim }, "it finished in spite of the cancel, of which a wait had told")
    return false
  end
  write_journal("acked", { claim }, "it finished before the cancel reached it")
  redis.call("HDEL", keys.cancels, receipt)
  if ending == "cancelled " .. receipt then
    index.move({ claim.id }, nil, nil, "ended", "done")
  end
  return true, record
end

-- Updates `statuses` in place, and returns the receipts whose ack overrode a cancel. `result_kind`
-- is "whole", "tail" for the end of a result that is too large, or "missing" if `result` says why
-- there is none.
return function(receipts, statuses, headers, result, result_kind)
  local done, won = {}, {}
  for i, status in ipairs(statuses) do
    local claim = status == "acked" and queue.tracks and claims.parse(headers[i])
      or status == "cancelled" and claims.parse(redis.call("HGET", keys.cancels, receipts[i]))
    if claim and status == "cancelled" then
      local has_won, record = override_cancel(claim, receipts[i])
      if has_won then
        statuses[i], won[#won + 1] = "acked", receipts[i]
      end
      claim = record and claim
    end
    if claim and not claim.replacement then -- a replaced message ends with its next run
      claim[result_kind == "missing" and "result_error" or "result"] = result
      claim.is_truncated, done[#done + 1] = result_kind == "tail" or nil, claim
    end
  end
  if #done > 0 then
    -- The id outlasts the outcome. A later wait must not take the missing result for an empty one.
    index.move(outcomes.follow("acked", done), nil, nil, "ended", "done tracked")
  end
  return won
end
