-- Sets one message aside.
--
-- KEYS   the queue's
-- ARGV   its part and its handle (see lib/places.lua), reason, whether the client found it
--        unreadable (0|1), the operator ("" for none), whether that is not its holder (0|1)
-- Reply  "quarantined", "already", "cancelled" or "lost"
-- Cost   O(1), but linear in the list for a pending message
-- Repeat safe
local envelope = require("lib.envelope")
local history = require("lib.history")
local holds = require("lib.holds")
local order = require("lib.order")
local parked = require("lib.parked")
local places = require("lib.places")
local queue = require("lib.queue")
local settle = require("lib.settle")
local tickets = require("lib.tickets")

local keys = queue.keys
local part, handle, reason, unreadable = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == "1"
local operator, is_unasked = ARGV[5] ~= "" and ARGV[5] or nil, ARGV[6] == "1"

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "quarantine")
if queue.orders then
  queue.expect(keys.cancels, "hash")
end

local function park(message)
  if queue.orders then
    local ticket = is_unasked and holds.may_run(message) and order.ticket_of(message)
    if ticket then
      message.ticket = tickets.reissue(ticket)
      holds.add({ { ticket = ticket, handle = handle, deadline = message.deadline } })
    end
    order.park("quarantine", message)
  end
  message.reason, message.unreadable = reason, unreadable
  parked.add(keys.quarantine, message)
  queue.count("quarantined", 1)
  history("quarantined", { message }, reason, operator)
  return "quarantined"
end

queue.run_even_if_full()
if part == "claimed" then
  -- Under another verb, so that its holder hears that the claim is lost, and frees its key.
  return settle.each(is_unasked and "set-aside" or "quarantine", { handle }, park)[1]
end

local message
if part == "pending" then
  message = redis.call("LPOS", keys.pending, handle, "RANK", -1) and { envelope = handle }
else
  message = places.read(part, handle)
end
if not message then
  return "lost"
end
message.id, message.attempt = envelope.read(message.envelope)
park(message)
if part == "pending" then
  redis.call("LREM", keys.pending, -1, handle)
else
  places.remove(part, { message })
end
return "quarantined"
