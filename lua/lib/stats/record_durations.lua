-- Adds to the histograms of how long messages wait and how long jobs run, in the hash `stats`.
--
-- The field KIND:N counts the durations in bucket N, and KIND:N:ms has their sum. A `stats` key of
-- the wrong type causes no error.
local queue = require("lib.queue")

-- `kind` is "wait:" or "run:". `durations` is a flat list of pairs: a duration in ms, and how many
-- messages had that duration. Neighbouring pairs in the same bucket are written together.
return function(kind, durations)
  local count = 0
  local sum = 0
  local bucket = nil
  -- The loop runs once past the end, to write the last bucket.
  for i = 1, #durations + 1, 2 do
    local ms = durations[i]
    -- qctl/storage/samples.py has the same bounds. A table of them would cost each claim an
    -- allocation.
    local next_bucket = ms and (ms <= 5 and "1" or ms <= 10 and "2" or ms <= 25 and "3"
      or ms <= 50 and "4" or ms <= 100 and "5" or ms <= 250 and "6" or ms <= 500 and "7"
      or ms <= 1000 and "8" or ms <= 2500 and "9" or ms <= 5000 and "10" or ms <= 10000 and "11"
      or ms <= 30000 and "12" or ms <= 60000 and "13" or ms <= 120000 and "14"
      or ms <= 300000 and "15" or ms <= 600000 and "16" or ms <= 1800000 and "17"
      or ms <= 3600000 and "18" or ms <= 14400000 and "19" or "20")
    if next_bucket ~= bucket and count > 0 then
      local stats = KEYS[queue.STATS_POSITION]
      redis.pcall("HINCRBY", stats, kind .. bucket, count == 1 and "1" or count)
      if sum > 0 then
        redis.pcall("HINCRBY", stats, kind .. bucket .. ":ms", string.format("%.0f", sum))
      end
      count, sum = 0, 0
    end
    if ms then
      bucket = next_bucket
      count = count + durations[i + 1]
      sum = sum + ms * durations[i + 1]
    end
  end
end
