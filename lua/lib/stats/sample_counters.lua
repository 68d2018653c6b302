-- Copies a queue's counters into a ring of samples in the hash `stats`, so that a client can work
-- out recent rates from one read.
--
-- Each period of ten seconds has two sample numbers. The first script to change a counter takes the
-- even sample. The first claim takes the odd sample, which also has the backlog and the histograms.
local clock = require("lib.util.clock")

local RING_SIZE = 60 -- five minutes of samples

-- Takes the sample. `queue` (lib/queue.lua) is an argument because that module requires this one.
return function(queue, sample_number)
  local redis_keys = queue.redis_keys
  local stats = KEYS[queue.STATS_POSITION]
  local sample, names = { at = clock.ms_text }, {
    "published", "imported", "arrived", "retried", "acked", "failed", "quarantined",
  }
  for i, total in ipairs(redis.call("HMGET", redis_keys.meta, unpack(names))) do
    sample[names[i]] = total or nil
  end
  if sample_number % 2 == 1 then
    sample.backlog = redis.call("LLEN", redis_keys.pending)
      + (queue.uses_ordering and redis.call("HLEN", redis_keys.followers) or 0)
    names = {}
    for bucket = 1, 20 do -- the buckets of lib/stats/record_durations.lua
      for _, field in ipairs({ "wait:%d", "wait:%d:ms", "run:%d", "run:%d:ms" }) do
        names[#names + 1] = field:format(bucket)
      end
    end
    for i, total in ipairs(redis.pcall("HMGET", stats, unpack(names))) do
      sample[names[i]] = total or nil
    end
  end
  redis.pcall("HSET", stats, "sample:" .. sample_number % RING_SIZE, cjson.encode(sample))
  redis.call("HSET", redis_keys.meta, "sampled", clock.digits(sample_number))
  queue.last_sample = sample_number
end
