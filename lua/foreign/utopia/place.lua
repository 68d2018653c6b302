-- Shared: reads the steps that Utopia's move.py plans, and puts a step's message in its place.
local history = require("lib.history")
local parked = require("lib.parked")
local pending = require("lib.pending")
local queue = require("lib.queue")

local place = {}
local requeued, purged = {}, {}

-- The outcome is "requeued", "quarantined", "purged" or "missing"; the digest is the SHA-1 of the
-- body as it was read, and "" if there was none.
function place.steps(first)
  local steps = {}
  for i = first, #ARGV, 7 do
    steps[#steps + 1] = {
      pid = ARGV[i], outcome = ARGV[i + 1], digest = ARGV[i + 2], envelope = ARGV[i + 3],
      id = ARGV[i + 4], attempt = tonumber(ARGV[i + 5]), reason = ARGV[i + 6],
      unreadable = ARGV[i + 5] == "0",
    }
  end
  return steps
end

function place.put(step, front)
  if step.outcome == "requeued" then
    pending.push({ step.envelope }, front)
    requeued[#requeued + 1] = step
  elseif step.outcome == "purged" then
    purged[#purged + 1] = step
  elseif step.outcome == "quarantined" then
    parked.add(queue.keys.quarantine, step)
    queue.count("quarantined", 1)
    history("quarantined", { step }, step.reason)
  end
end

-- Call this after the last `put`.
function place.record(operator)
  queue.count("reclaimed", #requeued)
  history("reclaimed", requeued, "rescued from the keys of PHP workers", operator)
  history("purged", purged, "from the keys of PHP workers", operator)
end

return place
