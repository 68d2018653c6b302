-- Says how long ago a sweep first saw each pid in processing, and notes that it sees them now.
--
-- KEYS   the queue's; utopia-seen, a hash of pid to "FIRST_MS LAST_MS"
-- ARGV   whether to record (0|1), pids
-- Reply  each pid's age in ms
-- Cost   O(pids), bounded
-- Repeat safe
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local seen, record, pids = KEYS[queue.PARTS + 1], ARGV[1] == "1", bounds.arguments(2)

queue.open()
queue.expect(seen, "hash")

local now, ages, records = clock.now, {}, {}
for i, pid in ipairs(pids) do
  local first = (redis.call("HGET", seen, pid) or ""):match("^(%d+) ") or now
  ages[i] = math.max(0, clock.ms - first)
  records[2 * i - 1], records[2 * i] = pid, first .. " " .. now
end
if record and #pids > 0 then
  queue.run_even_if_full()
  bounds.call("HSET", seen, records)
  queue.stamp()
end
return ages
