-- What an ack has to do beyond dropping its claim: keep the outcome of a tracked message, and let a
-- job that has finished win over a cancel that came too late to stop it.
local claims = require("lib.claims")
local journal = require("lib.journal")
local outcomes = require("lib.outcomes")
local queue = require("lib.queue")

-- Updates `statuses` in place, and returns the receipts whose ack overrode a cancel. `result_kind`
-- is "whole", "tail" for the end of a result that is too large, or "missing" if `result` says why
-- there is none.
return function(receipts, statuses, headers, result, result_kind)
  local done, won = {}, {}
  for i, status in ipairs(statuses) do
    local claim = status == "acked" and queue.tracks and claims.parse(headers[i])
      or status == "cancelled" and claims.parse(redis.call("HGET", queue.keys.cancels, receipts[i]))
    if claim and status == "cancelled" then
      local record = queue.tracks and outcomes.read(claim.id)
      record = record and record.state == "cancelled" and record.receipt == receipts[i] and record
      if record and record.is_told then
        journal("acked", { claim }, "it finished in spite of the cancel, of which a wait had told")
      else
        journal("acked", { claim }, "it finished before the cancel reached it")
        redis.call("HDEL", queue.keys.cancels, receipts[i])
        statuses[i], won[#won + 1] = "acked", receipts[i]
      end
      claim = statuses[i] == "acked" and record and claim
    end
    if claim then
      claim[result_kind == "missing" and "result_error" or "result"] = result
      claim.is_truncated, done[#done + 1] = result_kind == "tail" or nil, claim
    end
  end
  if #done > 0 then
    outcomes.follow("acked", done)
  end
  return won
end
