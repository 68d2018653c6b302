-- Sets messages aside.
--
-- KEYS   the queue's
-- ARGV   reason, whether the client found them unreadable (0|1), the operator ("" for none),
--        whether that is not their holder (0|1), the part and the messages (see `read_all` in
--        lib/states/locations.lua)
-- Reply  "quarantined", "already", "cancelled" or "lost" for each message handled. A holder gets
--        "retrying" for a message that was replaced during its claim, since the new payload runs
-- Cost   O(page), which the caller bounds, and for pending the walks to them from the nearer end
-- Repeat safe
local record_event = require("lib.history.record_event")
local key_locks = require("lib.ordering.key_locks")
local index = require("lib.index.index")
local ordering = require("lib.ordering.ordering")
local dead_letters = require("lib.states.dead_letters")
local locations = require("lib.states.locations")
local queue = require("lib.queue")
local settle = require("lib.consume.settle")
local order_entries = require("lib.ordering.order_entries")

local reason, unreadable, operator = ARGV[1], ARGV[2] == "1", ARGV[3] ~= "" and ARGV[3] or nil
local is_unasked, part = ARGV[4] == "1", ARGV[5]

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "quarantine")
if queue.orders then
  queue.expect(queue.keys.cancels, "hash")
end

local set_aside, retrying = {}, {}

local function park(message)
  if message.replacement and not is_unasked then
    local replaced_claims = require("lib.produce.replaced_claims")
    replaced_claims.requeue(message)
    retrying[#retrying + 1] = message
    return "retrying"
  end
  local started = 0
  if queue.orders then
    local ticket = is_unasked and key_locks.may_run(message) and ordering.ticket_of(message)
    if ticket then
      message.ticket = order_entries.reissue(ticket)
      key_locks.add({ { ticket = ticket, handle = message.handle, deadline = message.deadline } })
    end
    started = ordering.park("quarantine", message)
  end
  message.reason, message.unreadable = reason, unreadable
  dead_letters.add("quarantine", message)
  set_aside[#set_aside + 1] = message
  return "quarantined", started
end

local statuses = {}
queue.run_even_if_full()
if part == "claimed" then
  local receipts = {}
  for i = 6, #ARGV, 2 do
    receipts[#receipts + 1] = ARGV[i]
  end
  -- Under another verb, so that its holder hears that the claim is lost, and frees its key.
  statuses = settle.each(is_unasked and "set-aside" or "quarantine", receipts, park)
else
  local found = {}
  for n, message in ipairs(locations.read_all(part, 6)) do
    statuses[n], found[#found + 1] = message and "quarantined" or "lost", message or nil
  end
  for _, message in ipairs(found) do
    message.attempt = math.max(0, message.attempt - 1)
    park(message)
  end
  for _, message in ipairs(part == "pending" and found or {}) do
    message.handle = message.handle + index.drawn_front -- followers may have started at the front
  end
  locations.remove(part, found)
end
queue.count("quarantined", #set_aside)
queue.count("rescheduled", #retrying)
record_event("quarantined", set_aside, reason, operator)
record_event("retrying", retrying, reason, operator)
return statuses
