-- Rejects claimed messages: their jobs have failed. With retry, a message that has attempts left is
-- delayed by the queue's backoff. Otherwise the message becomes a failed message.
--
-- Used by  `qctl reject`. A worker rejects through dispatch.lua instead.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     whether to retry (0|1)
--          2     the reason
--          3     a random seed for the backoff. Before Redis 7, every run starts with the same seed
--          4...  the receipts
-- Reply    A status for each receipt handled: "failed", "retrying", "already", "cancelled" or
--          "lost".
-- Cost     O(receipts), bounded.
-- Repeat   Safe. A receipt that was rejected in the same way before gets "already".
local bounds = require("lib.util.bounds")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local record_run_times = require("lib.stats.record_run_times")
local reject_release = require("lib.consume.reject_release")

local may_retry = ARGV[1] == "1"
local reason = ARGV[2]
local seed = tonumber(ARGV[3])
local receipts = bounds.arguments(4)

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "failed")
local settings = policy.read()
math.randomseed(seed)

queue.run_even_if_full()
local statuses = reject_release.reject(receipts, settings, may_retry, reason)
return record_run_times(receipts, statuses)
