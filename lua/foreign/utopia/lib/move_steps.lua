-- Shared: reads the steps that Utopia's move.py plans, and puts a step's message in its place.
local record_event = require("lib.history.record_event")
local id_retention = require("lib.index.id_retention")
local dead_letters = require("lib.states.dead_letters")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

local move_steps = {}
local requeued, purged = {}, {}

-- The outcome is "requeued", "quarantined", "purged" or "missing"; the digest is the SHA-1 of the
-- body as it was read, and "" if there was none.
function move_steps.steps(first)
  local steps = {}
  for i = first, #ARGV, 7 do
    steps[#steps + 1] = {
      pid = ARGV[i], outcome = ARGV[i + 1], digest = ARGV[i + 2], envelope = ARGV[i + 3],
      id = ARGV[i + 4], attempt = tonumber(ARGV[i + 5]), reason = ARGV[i + 6],
      unreadable = ARGV[i + 5] == "0",
      part = "pending", -- its record, if it has any, does not know that a PHP worker took it
    }
  end
  return steps
end

function move_steps.put(step, front)
  if step.outcome == "requeued" then
    pending.push({ step }, front)
    requeued[#requeued + 1] = step
  elseif step.outcome == "purged" then
    purged[#purged + 1] = step
  elseif step.outcome == "quarantined" then
    dead_letters.add("quarantine", step)
    queue.count("quarantined", 1)
    record_event("quarantined", { step }, step.reason)
  end
end

-- Call this after the last `put`.
function move_steps.record(operator)
  queue.count("reclaimed", #requeued)
  id_retention.prune(0, math.min(1000, 10 + 2 * #requeued), pending.length)
  record_event("reclaimed", requeued, "rescued from the keys of PHP workers", operator)
  record_event("purged", purged, "from the keys of PHP workers", operator)
end

return move_steps
