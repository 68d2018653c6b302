-- Locks the ordering key of a running job whose claim an operator has removed.
--
-- The claim is gone at once, but the job runs on until its owner notices. The next message of the
-- ordering key must not start before then. So the claim's order entry stays as a key lock, until
-- the owner tries to settle the claim or the lease is over.
--
-- To find the lock by its receipt, the hash `cancels` has a claim header under RECEIPT:held. That
-- header has the order entry in its id field.
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local order_entries = require("lib.ordering.order_entries")
local queue = require("lib.queue")
local remember_cancelled = require("lib.consume.remember_cancelled")

local key_locks = {}

local GRACE_MS = 3000 -- how long after its lease a worker may take to stop a job

-- Whether the message is a claim with a lease that has not expired.
function key_locks.job_may_be_running(message)
  return (tonumber(message.deadline) or 0) > clock.ms
end

-- Locks the ordering keys of these claims. Each claim has its `deadline`, its order entry as
-- `ticket`, and its receipt as `handle`.
function key_locks.add(removed_claims)
  local records = {}
  for i, claim in ipairs(removed_claims) do
    local locked_until = clock.digits(claim.deadline + GRACE_MS)
    redis.call("ZADD", queue.redis_keys.blocked, locked_until, claim.ticket)
    local ordering_key = order_entries.ordering_key_of(claim.ticket)
    local next_entry = order_entries.first_entries(ordering_key, "2")[2]
    order_entries.block_if_dead_letter(next_entry)
    records[i] = { handle = claim.handle .. ":held", attempt = 0, id = claim.ticket }
  end
  if #records > 0 then
    remember_cancelled(records)
  end
end

-- Returns the order entry that is a key lock for this receipt, or nil.
function key_locks.find_by_receipt(receipt)
  local header = redis.pcall("HGET", queue.redis_keys.cancels, receipt .. ":held")
  local record = type(header) == "string" and claims.parse(header)
  return record and order_entries.is_key_lock(record.id) and record.id or nil
end

return key_locks
