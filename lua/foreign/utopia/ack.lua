-- Completes a job in `processing` as its PHP worker would have. All the Redis keys must be in one
-- cluster slot.
--
-- Used by  `qctl utopia ack`.
-- KEYS     1     the list `processing`
--          2-4   the job's `jobs`, `claims` (its heartbeat) and `owners` keys
--          5, 6  the counters of jobs in processing and of successful jobs
--          7     the job's coalescing marker, if it has one
-- ARGV     1  the job's pid
-- Reply    1, or 0 if the pid is not in `processing`.
-- Cost     O(length of `processing`).
-- Repeat   Safe. A repeat answers 0.
local php_lists = require("foreign.utopia.lib.php_lists")

local processing, job, heartbeat, owner, in_flight, succeeded, marker = unpack(KEYS)
local pid = ARGV[1]

if redis.call("LREM", processing, -1, pid) == 0 then
  return 0
end
redis.call("DEL", job, heartbeat, owner)
if marker then
  php_lists.transfer_marker(marker, pid, nil)
end
php_lists.add_to_counter(in_flight, -1)
php_lists.add_to_counter(succeeded, 1)
return 1
