-- Copies a queue's totals into a ring in the hash `stats`, so that one read can tell recent rates.
--
-- Each ten seconds has two numbers. The first script to count anything takes the sample with the
-- even number. The first claim takes the odd one, which also has the backlog and the histograms.
local clock = require("lib.util.clock")

local RING = 60 -- five minutes

return function(queue, number)
  local keys, stats = queue.keys, KEYS[queue.STATS]
  local sample, names = { at = clock.now }, {
    "published", "imported", "arrived", "retried", "acked", "failed", "quarantined",
  }
  for i, total in ipairs(redis.call("HMGET", keys.meta, unpack(names))) do
    sample[names[i]] = total or nil
  end
  if number % 2 == 1 then
    sample.backlog = redis.call("LLEN", keys.pending)
      + (queue.orders and redis.call("HLEN", keys.followers) or 0)
    names = {}
    for bucket = 1, 20 do -- see lib/stats/record_durations.lua
      for _, field in ipairs({ "wait:%d", "wait:%d:ms", "run:%d", "run:%d:ms" }) do
        names[#names + 1] = field:format(bucket)
      end
    end
    for i, total in ipairs(redis.pcall("HMGET", stats, unpack(names))) do
      sample[names[i]] = total or nil
    end
  end
  redis.pcall("HSET", stats, "sample:" .. number % RING, cjson.encode(sample))
  redis.call("HSET", keys.meta, "sampled", clock.digits(number))
  queue.sampled = number
end
