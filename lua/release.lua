-- Gives claimed messages back unchanged, so no attempt is spent.
--
-- KEYS   the queue's
-- ARGV   delay in ms, front (0|1), receipts
-- Reply  "released", "already" or "lost" for each receipt handled
-- Cost   O(receipts), bounded
-- Repeat safe
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local queue = require("lib.queue")
local settle = require("lib.settle")

local delay, front, receipts = tonumber(ARGV[1]), ARGV[2] == "1", bounds.arguments(3)

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting")

queue.run_even_if_full()
local statuses, count = settle.each("release", receipts, function(claim)
  if delay > 0 then
    delayed.add(claim.envelope, clock.ms + delay, front)
  else
    redis.call(front and "RPUSH" or "LPUSH", queue.keys.pending, claim.envelope)
  end
  return "released"
end)
queue.count("released", count)
return statuses
