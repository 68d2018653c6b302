-- Completes an in-flight entry as its PHP worker would have, where its keys share a slot.
--
-- KEYS   processing; the entry's jobs, claims and owners keys; the processing and success counters;
--        its coalescing marker, if it has one
-- ARGV   pid
-- Reply  1, or 0 if the pid is not in processing
-- Cost   linear in the list
-- Repeat safe
local php_lists = require("foreign.utopia.lib.php_lists")

local processing, job, heartbeat, owner, in_flight, succeeded, marker = unpack(KEYS)
local pid = ARGV[1]

if redis.call("LREM", processing, -1, pid) == 0 then
  return 0
end
redis.call("DEL", job, heartbeat, owner)
if marker then
  php_lists.pass_marker(marker, pid, nil)
end
php_lists.count(in_flight, -1)
php_lists.count(succeeded, 1)
return 1
