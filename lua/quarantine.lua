-- Moves messages to the quarantine.
--
-- Used by  `qctl quarantine`, and a consumer that has claimed a message that it cannot read.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the reason
--          2     whether the client has found the messages unreadable (0|1)
--          3     the operator, or ""
--          4     whether the caller is someone other than the claims' owner (0|1)
--          5     the messages' part
--          6...  the messages, as `read_all` in lib/states/locations.lua takes them
-- Reply    A status for each message handled: "quarantined", "already", "cancelled" or "lost". An
--          owner gets "retrying" for a message that was replaced during its claim, because the new
--          payload still has to run.
-- Cost     O(messages), which the caller bounds. For pending messages, Redis also walks to them
--          from the nearer end of the list.
-- Repeat   Safe.
local dead_letters = require("lib.states.dead_letters")
local index = require("lib.index.index")
local key_locks = require("lib.ordering.key_locks")
local locations = require("lib.states.locations")
local order_entries = require("lib.ordering.order_entries")
local ordering = require("lib.ordering.ordering")
local queue = require("lib.queue")
local record_event = require("lib.history.record_event")
local settle = require("lib.consume.settle")

local FIRST_MESSAGE = 6 -- the position in ARGV

local reason = ARGV[1]
local unreadable = ARGV[2] == "1"
local operator = ARGV[3] ~= "" and ARGV[3] or nil
local is_not_owner = ARGV[4] == "1"
local part = ARGV[5]

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "quarantine")
if queue.uses_ordering then
  queue.check_key_type(queue.redis_keys.cancels, "hash")
end

local quarantined, retrying = {}, {}

-- Stores the message in its new location. Returns its status, and the bytes of any successor that
-- was started.
local function quarantine_message(message)
  if message.replacement and not is_not_owner then
    local replaced_claims = require("lib.produce.replaced_claims")
    replaced_claims.requeue(message)
    retrying[#retrying + 1] = message
    return "retrying"
  end
  local successor_bytes = 0
  if queue.uses_ordering then
    local order_entry = is_not_owner and key_locks.job_may_be_running(message)
      and ordering.entry_of(message)
    if order_entry then
      -- The job may still be running. Its order entry becomes a key lock, and the quarantined
      -- message gets a new entry right after that lock.
      message.ticket = order_entries.reissue(order_entry)
      key_locks.add({
        { ticket = order_entry, handle = message.handle, deadline = message.deadline },
      })
    end
    successor_bytes = ordering.prepare_dead_letter("quarantine", message)
  end
  message.reason, message.unreadable = reason, unreadable
  dead_letters.add("quarantine", message)
  quarantined[#quarantined + 1] = message
  return "quarantined", successor_bytes
end

local statuses = {}
queue.run_even_if_full()
if part == "claimed" then
  local receipts = {}
  for i = FIRST_MESSAGE, #ARGV, 2 do
    receipts[#receipts + 1] = ARGV[i]
  end
  -- A quarantine by someone else has its own verb. The owner's later settlement then gets "lost"
  -- rather than "already", and frees the key lock.
  local verb = is_not_owner and "set-aside" or "quarantine"
  statuses = settle.claims(verb, receipts, quarantine_message)
else
  local found = {}
  for n, message in ipairs(locations.read_all(part, FIRST_MESSAGE)) do
    statuses[n] = message and "quarantined" or "lost"
    found[#found + 1] = message or nil
  end
  for _, message in ipairs(found) do
    -- A waiting message has the number of its next attempt, and a dead letter that of its last.
    message.attempt = math.max(0, message.attempt - 1)
    quarantine_message(message)
  end
  for _, message in ipairs(part == "pending" and found or {}) do
    -- Successors that were started at the front have increased every depth.
    message.handle = message.handle + index.pushed_front
  end
  locations.remove(part, found)
end
queue.add_to_counter("quarantined", #quarantined)
queue.add_to_counter("rescheduled", #retrying)
record_event("quarantined", quarantined, reason, operator)
record_event("retrying", retrying, reason, operator)
return statuses
