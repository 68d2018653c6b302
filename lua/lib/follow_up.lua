-- Queues the one more run of a message that `publish --replace` has changed during its claim. The
-- claim has the new envelope already, and its `replacement` has the due time and the priority.
local clock = require("lib.clock")
local enqueue = require("lib.enqueue")
local queue = require("lib.queue")
local ready = require("lib.ready")

-- After an ack, the message has given up its turn in its key, and takes a new one at the end.
return function(claim, is_acked)
  local due, front = claim.replacement.due, claim.replacement.front
  claim.envelope = ready.note(claim.envelope, clock.seconds)
  if is_acked and queue.orders then
    local order = require("lib.order")
    if order.join(claim, due, front) then
      return
    end
  end
  enqueue(claim, due, front)
end
