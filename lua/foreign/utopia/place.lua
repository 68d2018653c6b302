-- Shared: reads the steps that Utopia's move.py plans, and puts a step's message in its place.
local parked = require("lib.parked")
local pending = require("lib.pending")
local queue = require("lib.queue")

local place = {}

-- The outcome is "requeued", "quarantined" or "missing"; the digest is the SHA-1 of the body as
-- it was read, and "" if there was none.
function place.steps(first)
  local steps = {}
  for i = first, #ARGV, 7 do
    steps[#steps + 1] = {
      pid = ARGV[i], outcome = ARGV[i + 1], digest = ARGV[i + 2], envelope = ARGV[i + 3],
      id = ARGV[i + 4], attempt = ARGV[i + 5], reason = ARGV[i + 6],
      unreadable = ARGV[i + 5] == "0",
    }
  end
  return steps
end

function place.put(step, front)
  if step.outcome == "requeued" then
    pending.push({ step.envelope }, front)
    queue.count("reclaimed", 1)
  elseif step.outcome == "quarantined" then
    parked.add(queue.keys.quarantine, step)
    queue.count("quarantined", 1)
  end
end

return place
