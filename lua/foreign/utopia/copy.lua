-- Copies jobs of PHP workers to pending, where their keys lie in other slots. The caller then
-- deletes the originals, and runs finish.lua.
--
-- KEYS   the queue's; utopia-seen; utopia-moved
-- ARGV   when the jobs were read, in ms; front (0|1); the operator; then the steps (see place.lua)
-- Reply  for each step its outcome, or "duplicate" if it was copied before; nil if the read is
--        more than a minute old, since its markers may be gone
-- Cost   O(steps), which the caller bounds
-- Repeat safe
local clock = require("lib.util.clock")
local markers = require("foreign.utopia.lib.markers")
local move_steps = require("foreign.utopia.lib.move_steps")
local queue = require("lib.queue")

local read_at, front, steps = tonumber(ARGV[1]), ARGV[2] == "1", move_steps.steps(4)

queue.open("pending", "quarantine")
queue.expect(markers.key, "zset")
if clock.ms - read_at > 60000 then
  return nil
end

queue.run_even_if_full()
local outcomes, expiry = {}, markers.until_in(markers.UNFINISHED_MS)
for i, step in ipairs(steps) do
  local by_pid, by_body = markers.of(step.pid, step.digest)
  if step.digest == "" and markers.exists(by_pid) or markers.covers(by_body, read_at) then
    outcomes[i] = "duplicate"
  else
    move_steps.put(step, front)
    if step.digest ~= "" then
      redis.call("ZADD", markers.key, expiry, by_pid, expiry, by_body)
    end
    outcomes[i] = step.outcome
  end
end
move_steps.record(ARGV[3])
redis.call("PEXPIREAT", markers.key, expiry)
return outcomes
