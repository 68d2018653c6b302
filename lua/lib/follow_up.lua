-- Queues the one more run of a message that `publish --replace` has changed during its claim. The
-- claim has the new envelope already, and its `replacement` has the due time and the priority.
local claims = require("lib.claims")
local clock = require("lib.clock")
local enqueue = require("lib.enqueue")
local queue = require("lib.queue")
local ready = require("lib.ready")

local follow_up = {}

-- The claim with its envelope, or nil if either is broken. Call this before any write.
function follow_up.read(receipt, header)
  local claim, text = claims.parse(header), claims.envelope(receipt)
  if claim and text then
    queue.need("pending", "delayed", "waiting")
    claim.part, claim.handle, claim.envelope = "claimed", receipt, text
    return claim
  end
end

-- For a claim that has ended in any other way than an ack. The message keeps its turn in its key.
function follow_up.requeue(claim)
  claim.envelope = ready.note(claim.envelope, clock.seconds)
  enqueue(claim, claim.replacement.due, claim.replacement.front)
end

-- The ack has given up the message's turn in its key, so the next run takes a new one at the end.
function follow_up.after_ack(claim)
  local due, front = claim.replacement.due, claim.replacement.front
  local order = queue.orders and require("lib.order")
  claim.envelope = ready.note(claim.envelope, clock.seconds)
  if not (order and order.join(claim, due, front)) then
    enqueue(claim, due, front)
  end
  queue.count("published", 1)
end

return follow_up
