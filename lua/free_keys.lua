-- Lets keys go on whose head is gone.
--
-- KEYS   the queue's
-- ARGV   why. "held" and the name of a removal that has ended (see lib/leave.lua). "stranded" and
--        the tickets of heads that the caller has looked for in vain. "due" does a sweep's share
-- Reply  for "stranded", how many tickets it handled and how many keys it freed. Otherwise whether
--        more may be left (0|1)
-- Cost   O(tickets), bounded
-- Repeat safe
local bounds = require("lib.bounds")
local leave = require("lib.leave")
local order = require("lib.order")
local queue = require("lib.queue")
local stranded = require("lib.stranded")

local why, given = ARGV[1], bounds.arguments(2)

queue.open("pending", "claims", "leases", "delayed", "waiting")
queue.expect(queue.keys.removals, "zset")

queue.run_even_if_full()
if why == "stranded" then
  return queue.orders and { stranded.free(given) } or { #given, 0 }
elseif why == "held" then
  return queue.orders and leave.finish(given[1]) and 1 or 0
end
return queue.orders and order.sweep() and 1 or 0
