-- Completes claimed messages.
--
-- KEYS   the queue's
-- ARGV   the kind of result ("none", or one that lib/consume/record_done.lua names), the result, what one receipt
--        hands on (see lib/transfer/ack_and_hand_on.lua; "" for nothing), receipts
-- Reply  "acked", "already", "cancelled" or "lost" for each receipt handled
-- Cost   O(receipts), bounded; reads no envelope of theirs
-- Repeat safe
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")
local record_run_times = require("lib.stats.record_run_times")
local settle = require("lib.consume.settle")

local kind, packed, receipts = ARGV[1], ARGV[3], bounds.arguments(4)
local result = kind ~= "none" and ARGV[2] or nil

queue.open("claims", "leases", "settled")
if queue.orders then
  queue.need("pending", "delayed", "waiting") -- where a follower may go
end

if packed ~= "" then
  local ack_and_hand_on = require("lib.transfer.ack_and_hand_on")
  queue.expect(queue.keys.outbox, "hash")
  queue.expect(queue.keys.routes, "zset")
  queue.run_even_if_full()
  return record_run_times(receipts, (ack_and_hand_on(receipts[1], packed, result, kind)))
end

queue.run_even_if_full()
return record_run_times(receipts, (settle.ack(receipts, result, kind)))
