-- Gives claimed messages back unchanged, so no attempt is spent.
--
-- KEYS   the queue's
-- ARGV   delay in ms, front (0|1), receipts
-- Reply  "released", "already", "cancelled" or "lost" for each receipt handled
-- Cost   O(receipts), bounded
-- Repeat safe
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")
local reject_release = require("lib.consume.reject_release")

local delay, front, receipts = tonumber(ARGV[1]), ARGV[2] == "1", bounds.arguments(3)

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting")

queue.run_even_if_full()
return (reject_release.release(receipts, delay, front))
