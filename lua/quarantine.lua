-- Sets messages aside.
--
-- KEYS   the queue's
-- ARGV   reason, whether the client found them unreadable (0|1), the operator ("" for none),
--        whether that is not their holder (0|1), the part and the messages (see `read_all` in
--        lib/places.lua)
-- Reply  "quarantined", "already", "cancelled" or "lost" for each message handled. A holder gets
--        "retrying" for a message that was replaced during its claim, since the new payload runs
-- Cost   O(page), which the caller bounds, and for pending the walks to them from the nearer end
-- Repeat safe
local history = require("lib.history")
local holds = require("lib.holds")
local index = require("lib.index")
local order = require("lib.order")
local parked = require("lib.parked")
local places = require("lib.places")
local queue = require("lib.queue")
local settle = require("lib.settle")
local tickets = require("lib.tickets")

local reason, unreadable, operator = ARGV[1], ARGV[2] == "1", ARGV[3] ~= "" and ARGV[3] or nil
local is_unasked, part = ARGV[4] == "1", ARGV[5]

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "quarantine")
if queue.orders then
  queue.expect(queue.keys.cancels, "hash")
end

local set_aside, retrying = {}, {}

local function park(message)
  if message.replacement and not is_unasked then
    local follow_up = require("lib.follow_up")
    follow_up.requeue(message)
    retrying[#retrying + 1] = message
    return "retrying"
  end
  local started = 0
  if queue.orders then
    local ticket = is_unasked and holds.may_run(message) and order.ticket_of(message)
    if ticket then
      message.ticket = tickets.reissue(ticket)
      holds.add({ { ticket = ticket, handle = message.handle, deadline = message.deadline } })
    end
    started = order.park("quarantine", message)
  end
  message.reason, message.unreadable = reason, unreadable
  parked.add("quarantine", message)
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
  for n, message in ipairs(places.read_all(part, 6)) do
    statuses[n], found[#found + 1] = message and "quarantined" or "lost", message or nil
  end
  for _, message in ipairs(found) do
    message.attempt = math.max(0, message.attempt - 1)
    park(message)
  end
  for _, message in ipairs(part == "pending" and found or {}) do
    message.handle = message.handle + index.drawn_front -- followers may have started at the front
  end
  places.remove(part, found)
end
queue.count("quarantined", #set_aside)
queue.count("rescheduled", #retrying)
history("quarantined", set_aside, reason, operator)
history("retrying", retrying, reason, operator)
return statuses
