-- Completes claimed messages.
--
-- KEYS   the queue's
-- ARGV   the kind of result ("none", or one that lib/done.lua names), the result, what one receipt
--        hands on (see lib/hand_on.lua; "" for nothing), receipts
-- Reply  "acked", "already", "cancelled" or "lost" for each receipt handled
-- Cost   O(receipts), bounded; reads no envelope of theirs
-- Repeat safe
local bounds = require("lib.bounds")
local queue = require("lib.queue")
local record_runs = require("lib.record_runs")
local settle = require("lib.settle")

local kind, packed, receipts = ARGV[1], ARGV[3], bounds.arguments(4)
local result = kind ~= "none" and ARGV[2] or nil

queue.open("claims", "leases", "settled")
if queue.orders then
  queue.need("pending", "delayed", "waiting") -- where a follower may go
end

if packed ~= "" then
  local hand_on = require("lib.hand_on")
  queue.expect(queue.keys.outbox, "hash")
  queue.expect(queue.keys.routes, "zset")
  queue.run_even_if_full()
  return record_runs(receipts, (hand_on(receipts[1], packed, result, kind)))
end

queue.run_even_if_full()
return record_runs(receipts, (settle.ack(receipts, result, kind)))
