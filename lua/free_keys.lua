-- Lets keys go on whose head is gone.
--
-- KEYS   the queue's
-- ARGV   why. "held" and the name of a removal that has ended (see lib/ordering/keyed_removal.lua). "stranded" and
--        the tickets of heads that the caller has looked for in vain. "due" does a sweep's share
-- Reply  for "stranded", how many tickets it handled and how many keys it freed. Otherwise whether
--        more may be left (0|1)
-- Cost   O(tickets), bounded
-- Repeat safe
local bounds = require("lib.util.bounds")
local keyed_removal = require("lib.ordering.keyed_removal")
local ordering = require("lib.ordering.ordering")
local queue = require("lib.queue")
local stranded_keys = require("lib.ordering.stranded_keys")

local why, given = ARGV[1], bounds.arguments(2)

queue.open("pending", "claims", "leases", "delayed", "waiting")
queue.expect(queue.keys.removals, "zset")

queue.run_even_if_full()
if why == "stranded" then
  return queue.orders and { stranded_keys.free(given) } or { #given, 0 }
elseif why == "held" then
  return queue.orders and keyed_removal.finish(given[1]) and 1 or 0
end
return queue.orders and ordering.sweep() and 1 or 0
