-- Fails claimed messages, or with retry delays them by the queue's backoff while attempts last.
--
-- KEYS   the queue's
-- ARGV   retry (0|1), reason, random seed (before Redis 7 every run has the same), receipts
-- Reply  "failed", "retrying", "already", "cancelled" or "lost" for each receipt handled
-- Cost   O(receipts), bounded
-- Repeat safe
local bounds = require("lib.util.bounds")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local record_run_times = require("lib.stats.record_run_times")
local reject_release = require("lib.consume.reject_release")

local retry, reason, seed = ARGV[1] == "1", ARGV[2], tonumber(ARGV[3])
local receipts = bounds.arguments(4)

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "failed")
local settings = policy.read()
math.randomseed(seed)

queue.run_even_if_full()
return record_run_times(receipts, (reject_release.reject(receipts, settings, retry, reason)))
