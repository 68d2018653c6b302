-- Where every script says what has happened to messages, apart from plain success.
local write_journal = require("lib.history.write_journal")
local queue = require("lib.queue")

-- A message has its id, attempt and owner, and `is_parked` if it was failed or quarantined before.
-- `operator` is who gave the command, for what no holder of a claim did.
return function(event, messages, reason, operator)
  if #messages == 0 then
    return
  end
  write_journal(event, messages, reason, operator)
  if queue.tracks then
    local outcomes = require("lib.history.outcomes")
    outcomes.follow(event, messages, reason)
  end
end
