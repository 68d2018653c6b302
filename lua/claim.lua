-- Claims messages from the front of pending, after moving due ones there. Never reclaims.
--
-- KEYS   the queue's
-- ARGV   count, lease in ms (0 for none), owner, nonce, whether the caller already holds a
--        message that a suspect must not join (0|1). A suspect is on its last attempt, and may
--        have killed its worker on the one before
-- Reply  why it stopped, a flat list of receipt, attempt and envelope, the deadline (0 for none),
--        entries quarantined, ms until a delayed message is due or a limit may allow more (-1 for
--        neither), messages outstanding (-1 if not counted), how long the messages have waited (see
--        lib/stats/record_durations.lua), and on a queue that tracks, the receipts of tracked messages.
--        It stops with: enough, empty, absent (empty, and never written to), paused, rate,
--        max-running, bound (call again), alone (it took a suspect), suspect (it left one at the
--        front), igbinary (the front entry is for PHP only) or, only in dispatch.lua, maxmemory
-- Cost   O(count), bounded
-- Repeat claims other messages
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local record_durations = require("lib.stats.record_durations")
local claim_messages = require("lib.consume.claim_messages")

local count, lease = tonumber(ARGV[1]), ARGV[2]
local owner, nonce, holding = ARGV[3], ARGV[4], ARGV[5] == "1"

queue.open("pending", "claims", "leases", "delayed")
local settings = policy.read()

queue.run_even_if_full()
local reply = claim_messages(settings, count, lease, owner, nonce, holding)
record_durations("wait:", reply[7] or {})
return reply
