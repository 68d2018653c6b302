-- Acks claimed messages: their jobs have succeeded. With ARGV[3], the script acks one claim and
-- hands its next messages on to other queues.
--
-- Used by  `qctl ack`, with or without `--then`. A worker acks through dispatch.lua instead.
-- KEYS     The queue's Redis keys (see lib/queue.lua). A hand-on needs the full list.
-- ARGV     1     the kind of result: "none", or "whole", "tail" or "missing" (see
--                lib/consume/record_done.lua)
--          2     the result, which is kept only for a tracked message
--          3     the next messages of a hand-on (see lib/transfer/decode_next_messages.lua),
--                or ""
--          4...  the receipts; exactly one for a hand-on
-- Reply    A status for each receipt handled: "acked", "already", "cancelled" or "lost". The list
--          is shorter than the receipts if the script reached a bound.
-- Cost     O(receipts), bounded. A plain ack does not read the message's envelope.
-- Repeat   Safe. A receipt that was acked before gets "already".
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")
local record_run_times = require("lib.stats.record_run_times")
local settle = require("lib.consume.settle")

local result_kind = ARGV[1]
local result = result_kind ~= "none" and ARGV[2] or nil
local next_messages = ARGV[3]
local receipts = bounds.arguments(4)

queue.open("claims", "leases", "settled")
if queue.uses_ordering then
  queue.check_types("pending", "delayed", "waiting") -- where a successor may go
end

if next_messages ~= "" then
  local ack_and_hand_on = require("lib.transfer.ack_and_hand_on")
  queue.check_key_type(queue.redis_keys.outbox, "hash")
  queue.check_key_type(queue.redis_keys.routes, "zset")
  queue.run_even_if_full()
  local hand_on = {
    receipt = receipts[1], next_messages = next_messages,
    result = result, result_kind = result_kind,
  }
  local statuses = ack_and_hand_on({ hand_on }, bounds.BYTES)
  return record_run_times(receipts, statuses)
end

queue.run_even_if_full()
local statuses = settle.ack(receipts, result, result_kind)
return record_run_times(receipts, statuses)
