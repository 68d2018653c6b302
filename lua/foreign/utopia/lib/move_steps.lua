-- Parses and applies the steps that qctl/foreign/utopia/move.py plans. A step says what to do with
-- one job of the PHP workers. It has seven values in ARGV:
--   1  the job's pid
--   2  the outcome: "requeued", "quarantined", "purged" or "missing"
--   3  the SHA-1 of the job's body as the caller has read it, or "" if there was no body
--   4  the envelope to store
--   5  the message's id
--   6  the attempt, or 0 if the job is unreadable
--   7  the reason for a quarantine
local dead_letters = require("lib.states.dead_letters")
local id_retention = require("lib.index.id_retention")
local pending = require("lib.states.pending")
local queue = require("lib.queue")
local record_event = require("lib.history.record_event")

local move_steps = {}
local requeued, purged = {}, {}

-- Returns the steps in ARGV, from position `first` on. Each step is also a message table.
function move_steps.parse(first)
  local steps = {}
  for i = first, #ARGV, 7 do
    steps[#steps + 1] = {
      pid = ARGV[i], outcome = ARGV[i + 1], digest = ARGV[i + 2], envelope = ARGV[i + 3],
      id = ARGV[i + 4], attempt = tonumber(ARGV[i + 5]), reason = ARGV[i + 6],
      unreadable = ARGV[i + 5] == "0",
      -- A PHP worker does not update the index, so any record of this job still says pending.
      part = "pending",
    }
  end
  return steps
end

-- Stores the step's message in pending or the quarantine, as its outcome says. The caller deletes
-- the original.
function move_steps.apply(step, to_front)
  if step.outcome == "requeued" then
    pending.push({ step }, to_front)
    requeued[#requeued + 1] = step
  elseif step.outcome == "purged" then
    purged[#purged + 1] = step
  elseif step.outcome == "quarantined" then
    dead_letters.add("quarantine", step)
    queue.add_to_counter("quarantined", 1)
    record_event("quarantined", { step }, step.reason)
  end
end

-- Updates the counters and the journal, and prunes the index. Call this after the last `apply`.
function move_steps.record_events(operator)
  queue.add_to_counter("reclaimed", #requeued)
  id_retention.prune(0, math.min(1000, 10 + 2 * #requeued), pending.length)
  record_event("reclaimed", requeued, "rescued from the keys of PHP workers", operator)
  record_event("purged", purged, "from the keys of PHP workers", operator)
end

return move_steps
