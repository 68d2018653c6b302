-- Records the run times of the claims that an ack or a reject has just settled.
local clock = require("lib.util.clock")
local record_durations = require("lib.stats.record_durations")

-- `receipts` and `statuses` are parallel lists. Returns `statuses` unchanged.
return function(receipts, statuses)
  local run_times = { nil, nil }
  local length = 0
  local previous_claimed_at = nil
  for i, status in ipairs(statuses) do
    if status == "acked" or status == "failed" or status == "retrying" then
      -- A receipt begins with the time of its claim in ms. Claims of the same time share one pair
      -- in `run_times`.
      local claimed_at = receipts[i]:sub(1, 13)
      if claimed_at ~= previous_claimed_at then
        length = length + 2
        previous_claimed_at = claimed_at
        run_times[length - 1] = math.max(0, clock.ms - (tonumber(claimed_at) or clock.ms))
        run_times[length] = 0
      end
      run_times[length] = run_times[length] + 1
    end
  end
  record_durations("run:", run_times)
  return statuses
end
