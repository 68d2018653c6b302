-- Records what has happened to messages, in the journal and in the outcomes of tracked messages.
-- Scripts call this for every event except a plain ack.
local queue = require("lib.queue")
local write_journal = require("lib.history.write_journal")

-- Each message has an `id`, an `attempt` and an `owner`, and `is_parked` if it was a dead letter
-- before the event. `operator` is the person who gave the command, or nil if the owner of a claim
-- caused the event.
return function(event, messages, reason, operator)
  if #messages == 0 then
    return
  end
  write_journal(event, messages, reason, operator)
  if queue.uses_tracking then
    local outcomes = require("lib.history.outcomes")
    outcomes.apply_event(event, messages, reason)
  end
end
