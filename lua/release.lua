-- Gives claimed messages back to the queue, without spending an attempt.
--
-- Used by  `qctl release`. A worker releases through dispatch.lua instead.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the delay in ms, or 0
--          2     whether the messages go to the front (0|1)
--          3...  the receipts
-- Reply    A status for each receipt handled: "released", "already", "cancelled" or "lost".
-- Cost     O(receipts), bounded.
-- Repeat   Safe. A receipt that was released before gets "already".
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")
local reject_release = require("lib.consume.reject_release")

local delay_ms = tonumber(ARGV[1])
local to_front = ARGV[2] == "1"
local receipts = bounds.arguments(3)

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting")

queue.run_even_if_full()
local statuses = reject_release.release(receipts, delay_ms, to_front)
return statuses
