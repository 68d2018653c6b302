-- Copies jobs of PHP workers to pending or the quarantine, for a queue whose Redis keys are in
-- several cluster slots. The caller then deletes the originals, and runs finish.lua. Markers (see
-- foreign/utopia/lib/markers.lua) keep a job from being copied twice.
--
-- Used by  `qctl utopia` and `qctl rescue`, on a cluster.
-- KEYS     The queue's Redis keys (see lib/queue.lua), then `utopia-seen` and `utopia-moved`.
-- ARGV     1     when the caller read the jobs, in ms
--          2     whether the jobs go to the front (0|1)
--          3     the operator
--          4...  the steps (see foreign/utopia/lib/move_steps.lua)
-- Reply    For each step its outcome, or "duplicate" if the job was copied before. Nil if the jobs
--          were read over a minute ago, because their markers may have expired.
-- Cost     O(steps), which the caller bounds.
-- Repeat   Safe.
local clock = require("lib.util.clock")
local markers = require("foreign.utopia.lib.markers")
local move_steps = require("foreign.utopia.lib.move_steps")
local queue = require("lib.queue")

local read_at = tonumber(ARGV[1])
local to_front = ARGV[2] == "1"
local operator = ARGV[3]
local steps = move_steps.parse(4)

queue.open("pending", "quarantine")
queue.check_key_type(markers.redis_key, "zset")
if clock.ms - read_at > 60000 then
  return nil
end

queue.run_even_if_full()
local outcomes = {}
local expiry = markers.expiry_in(markers.UNFINISHED_MS)
for i, step in ipairs(steps) do
  local pid_marker, body_marker = markers.names(step.pid, step.digest)
  if step.digest == "" and markers.exists(pid_marker) or markers.covers(body_marker, read_at) then
    outcomes[i] = "duplicate"
  else
    move_steps.apply(step, to_front)
    if step.digest ~= "" then
      redis.call("ZADD", markers.redis_key, expiry, pid_marker, expiry, body_marker)
    end
    outcomes[i] = step.outcome
  end
end
move_steps.record_events(operator)
redis.call("PEXPIREAT", markers.redis_key, expiry)
return outcomes
