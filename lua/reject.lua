-- Fails claimed messages, or with retry delays them by the queue's backoff while attempts last.
--
-- KEYS   the queue's
-- ARGV   retry (0|1), reason, random seed (before Redis 7 every run has the same), receipts
-- Reply  "failed", "retrying", "already", "cancelled" or "lost" for each receipt handled
-- Cost   O(receipts), bounded
-- Repeat safe
local bounds = require("lib.bounds")
local policy = require("lib.policy")
local queue = require("lib.queue")
local record_runs = require("lib.record_runs")
local undone = require("lib.undone")

local retry, reason, seed = ARGV[1] == "1", ARGV[2], tonumber(ARGV[3])
local receipts = bounds.arguments(4)

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "failed")
local settings = policy.read()
math.randomseed(seed)

queue.run_even_if_full()
return record_runs(receipts, (undone.reject(receipts, settings, retry, reason)))
