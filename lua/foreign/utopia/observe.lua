-- Works out how long each pid has been in the PHP workers' list `processing`, counted from when
-- qctl first saw it there. The hash `utopia-seen` maps each pid to "FIRST_SEEN_MS LAST_SEEN_MS".
--
-- Used by  A sweep of the PHP workers' jobs.
-- KEYS     The queue's Redis keys (see lib/queue.lua), then `utopia-seen`.
-- ARGV     1     whether to record that the pids were seen now (0|1)
--          2...  the pids
-- Reply    For each pid, the ms since it was first seen.
-- Cost     O(pids), bounded.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local seen = KEYS[queue.KEY_COUNT + 1]
local should_record = ARGV[1] == "1"
local pids = bounds.arguments(2)

queue.open()
queue.check_key_type(seen, "hash")

local now = clock.ms_text
local ages = {}
local fields = {}
for i, pid in ipairs(pids) do
  local first_seen_at = (redis.call("HGET", seen, pid) or ""):match("^(%d+) ") or now
  ages[i] = math.max(0, clock.ms - first_seen_at)
  fields[2 * i - 1], fields[2 * i] = pid, first_seen_at .. " " .. now
end
if should_record and #pids > 0 then
  queue.run_even_if_full()
  bounds.call_chunked("HSET", seen, fields)
  queue.write_version()
end
return ages
