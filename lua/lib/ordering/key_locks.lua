-- A claim that an operator removes is gone at once, but its job runs until its holder learns of
-- that. So its ticket stays, and holds the key until the holder answers or the lease is over.
-- `cancels` has that ticket under RECEIPT:held, in the place of the id.
local remember_cancelled = require("lib.consume.remember_cancelled")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local queue = require("lib.queue")
local order_entries = require("lib.ordering.order_entries")

local key_locks = {}

local STOP_MS = 3000 -- that a worker may take to end a job, once it knows that it has to

function key_locks.may_run(message)
  return (tonumber(message.deadline) or 0) > clock.ms
end

-- Each claim has its `ticket`, and its receipt as its `handle`.
function key_locks.add(running)
  local records = {}
  for i, claim in ipairs(running) do
    redis.call("ZADD", queue.keys.blocked, clock.digits(claim.deadline + STOP_MS), claim.ticket)
    order_entries.bring_forward(order_entries.first(order_entries.key(claim.ticket), "2")[2])
    records[i] = { handle = claim.handle .. ":held", attempt = 0, id = claim.ticket }
  end
  if #records > 0 then
    remember_cancelled(records)
  end
end

-- The ticket that waits for an answer with this receipt, or nil.
function key_locks.ticket_of(receipt)
  local header = redis.pcall("HGET", queue.keys.cancels, receipt .. ":held")
  local record = type(header) == "string" and claims.parse(header)
  return record and order_entries.is_held(record.id) and record.id or nil
end

return key_locks
