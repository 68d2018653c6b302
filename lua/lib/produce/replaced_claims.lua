-- Queues the one more run of a message that `publish --replace` has changed during its claim. The
-- claim has the new envelope already, and its `replacement` has the due time and the priority.
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local enqueue = require("lib.states.enqueue")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")

local replaced_claims = {}

-- The claim with its envelope, or nil if either is broken. Call this before any write.
function replaced_claims.read(receipt, header)
  local claim, text = claims.parse(header), claims.envelope(receipt)
  if claim and text then
    queue.need("pending", "delayed", "waiting")
    claim.part, claim.handle, claim.envelope = "claimed", receipt, text
    return claim
  end
end

-- For a claim that has ended in any other way than an ack. The message keeps its turn in its key.
function replaced_claims.requeue(claim)
  claim.envelope = ready_at.note(claim.envelope, clock.seconds)
  enqueue(claim, claim.replacement.due, claim.replacement.front)
end

-- The ack has given up the message's turn in its key, so the next run takes a new one at the end.
function replaced_claims.after_ack(claim)
  local due, front = claim.replacement.due, claim.replacement.front
  local order = queue.orders and require("lib.ordering.ordering")
  claim.envelope = ready_at.note(claim.envelope, clock.seconds)
  if not (order and order.join(claim, due, front)) then
    enqueue(claim, due, front)
  end
  queue.count("published", 1)
end

return replaced_claims
