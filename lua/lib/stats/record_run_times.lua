-- Records the run times of the claims that an ack or a reject has just settled.
local clock = require("lib.util.clock")
local record_durations = require("lib.stats.record_durations")

-- Returns `statuses`. A receipt begins with the time of its claim, which one script's claims share.
return function(receipts, statuses)
  local runs, last, previous = { nil, nil }, 0, nil
  for i, status in ipairs(statuses) do
    if status == "acked" or status == "failed" or status == "retrying" then
      local claimed_at = receipts[i]:sub(1, 13)
      if claimed_at ~= previous then
        last, previous = last + 2, claimed_at
        runs[last - 1], runs[last] = math.max(0, clock.ms - (tonumber(claimed_at) or clock.ms)), 0
      end
      runs[last] = runs[last] + 1
    end
  end
  record_durations("run:", runs)
  return statuses
end
