-- Claims messages from the front of the pending list, after moving due delayed messages there. It
-- never reclaims expired claims. The work is done in lib/consume/claim_messages.lua.
--
-- A message on its last attempt may have killed its worker on the attempt before. Such a message is
-- *isolated*: it is claimed alone, so that another crash costs no other message an attempt. If the
-- attempt before is known to have ended in a reject, the message is not isolated.
--
-- Used by  `qctl claim`. A worker claims through dispatch.lua instead.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the most messages to claim
--          2  the lease in ms, or 0 for none
--          3  the owner
--          4  a random nonce, which keeps apart the receipts of one microsecond
--          5  whether the caller has a claim that an isolated message must not run beside (0|1)
-- Reply    1  why the script stopped claiming (see below)
--          2  a flat list with the receipt, the attempt and the envelope of each claim
--          3  the deadline of the claims in ms, or 0 for none
--          4  how many unreadable or broken entries were quarantined
--          5  the ms until a delayed message is due or a limit may allow more, or -1 for neither
--          6  how many messages are outstanding, or -1 if they were not counted
--          7  how long the messages have waited (see lib/stats/record_durations.lua)
--          8  the receipts of the tracked messages, if the queue uses tracking
--          Fields 7 and 8 are left out if the script did not look at the pending list.
-- Cost     O(messages), bounded.
-- Repeat   Claims other messages. The first claims come back when their leases expire.
--
-- The reasons to stop:
--   "enough"       the caller has as many messages as it asked for
--   "empty"        nothing more is pending
--   "absent"       the queue is empty, and nothing was ever written to it
--   "paused"       the queue is paused
--   "rate"         the queue's rate limit allows no more
--   "max-running"  the queue's limit on running jobs allows no more
--   "bound"        the script has reached its bound on work; call again
--   "isolated"     the script has claimed an isolated message
--   "must-isolate" the script has left a message at the front, because it must be claimed alone
--   "igbinary"     the front entry is in PHP's igbinary encoding, which only PHP workers read
--   "maxmemory"    only from dispatch.lua: a server has no room for what the jobs would hand on
local claim_messages = require("lib.consume.claim_messages")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local record_durations = require("lib.stats.record_durations")

local WAIT_TIMES = 7 -- the position in the reply

local max_count = tonumber(ARGV[1])
local lease = ARGV[2]
local owner = ARGV[3]
local nonce = ARGV[4]
local has_other_claims = ARGV[5] == "1"

queue.open("pending", "claims", "leases", "delayed")
local settings = policy.read()

queue.run_even_if_full()
local reply = claim_messages(settings, max_count, lease, owner, nonce, has_other_claims)
record_durations("wait:", reply[WAIT_TIMES] or {})
return reply
