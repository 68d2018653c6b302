-- Completes claimed messages.
--
-- KEYS   the queue's
-- ARGV   receipts
-- Reply  "acked", "already" or "lost" for each receipt handled
-- Cost   O(receipts), bounded; reads no envelope
-- Repeat safe
local bounds = require("lib.bounds")
local queue = require("lib.queue")
local settle = require("lib.settle")

local receipts = bounds.arguments(1)

queue.open("claims", "leases", "settled")

queue.run_even_if_full()
return settle.ack(receipts)
