-- Queues the extra run of a message that `publish --replace` has changed during its claim. The
-- claim already has the new envelope, and `claim.replacement` has the new due time and priority.
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local enqueue = require("lib.states.enqueue")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")

local replaced_claims = {}

-- Returns the claim with its envelope, or nil if the header or the envelope is damaged. Call this
-- before any write, because it checks the types of Redis keys.
function replaced_claims.read(receipt, header)
  local claim = claims.parse(header)
  local envelope_text = claims.read_envelope(receipt)
  if claim and envelope_text then
    queue.check_types("pending", "delayed", "waiting")
    claim.part, claim.handle, claim.envelope = "claimed", receipt, envelope_text
    return claim
  end
end

-- Queues the extra run after the claim has ended in any way but an ack. The message keeps its turn
-- in its ordering key.
function replaced_claims.requeue(claim)
  claim.envelope = ready_at.set(claim.envelope, clock.seconds_text)
  enqueue(claim, claim.replacement.due, claim.replacement.front)
end

-- Queues the extra run after an ack. The ack has deleted the message's order entry, so the message
-- goes to the end of its ordering key.
function replaced_claims.after_ack(claim)
  local due = claim.replacement.due
  local to_front = claim.replacement.front
  local ordering = queue.uses_ordering and require("lib.ordering.ordering")
  claim.envelope = ready_at.set(claim.envelope, clock.seconds_text)
  if not (ordering and ordering.join_key(claim, due, to_front)) then
    enqueue(claim, due, to_front)
  end
  queue.add_to_counter("published", 1)
end

return replaced_claims
