-- Lets keys go on whose head is gone.
--
-- KEYS   the queue's
-- ARGV   why, then tickets. "held": remove.lua gave these. "stranded": the caller has searched for
--        these heads in vain. "due": with no tickets, it does a sweep's share
-- Reply  how many tickets it handled, and how many keys it freed. For "due": whether more may be
--        left (0|1)
-- Cost   O(tickets), bounded
-- Repeat safe
local bounds = require("lib.bounds")
local order = require("lib.order")
local queue = require("lib.queue")
local stranded = require("lib.stranded")
local tickets = require("lib.tickets")

local why, given = ARGV[1], bounds.arguments(2)

queue.open("pending", "claims", "leases", "delayed", "waiting")

queue.run_even_if_full()
if why == "due" then
  return queue.orders and order.sweep() and 1 or 0
elseif not queue.orders then
  return { #given, 0 }
elseif why == "stranded" then
  return { stranded.free(given) }
end

local handled, freed, bytes = 0, 0, 0
while handled < #given and bytes < bounds.BYTES do
  handled = handled + 1
  if tickets.is_held(given[handled]) then
    freed, bytes = freed + 1, bytes + order.drop(given[handled])
  end
end
return { handled, freed }
