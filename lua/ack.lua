-- Completes claimed messages.
--
-- KEYS   the queue's
-- ARGV   the kind of result ("none", "whole" or "tail"), the result, receipts
-- Reply  "acked", "already", "cancelled" or "lost" for each receipt handled
-- Cost   O(receipts), bounded; reads no envelope
-- Repeat safe
local bounds = require("lib.bounds")
local queue = require("lib.queue")
local settle = require("lib.settle")

local kind, result, receipts = ARGV[1], ARGV[2], bounds.arguments(3)

queue.open("claims", "leases", "settled")

queue.run_even_if_full()
return settle.ack(receipts, kind ~= "none" and result or nil, kind == "tail")
