-- A worker's main script. It settles the jobs that have ended, and then claims messages for the
-- worker's free slots. So it does the work of ack.lua, reject.lua, release.lua and claim.lua in one
-- round trip.
--
-- Used by  `qctl work` and `qctl.Worker`.
-- KEYS     The queue's Redis keys (see lib/queue.lua). Other settlements than plain acks need the
--          full list.
-- ARGV     1-5   as for claim.lua, but the count may be 0
--          6     the memory check. Jobs that hand on add data, so none is claimed while a server is
--                at maxmemory: "" for no check, "check" to test this server, or "full" if the
--                caller has found a next queue's server full
--          7     the number of plain acks, which have neither a result nor a hand-on
--          8...  the receipts of the plain acks
--          then  four values for each other settlement: an action (see below), the receipt, the
--                action's detail, and the next messages of a hand-on (see
--                lib/transfer/decode_next_messages.lua) or ""
-- Reply    1  a status for each settlement handled, plain acks first
--          2  the reply of claim.lua
--          3  1 if a batch's completion was added to the outbox. Otherwise this is left out
-- Cost     O(settlements + claims), bounded. If a bound leaves a settlement unhandled, the script
--          claims nothing.
-- Repeat   Safe for the settlements. A repeat claims other messages.
--
-- The actions, and what the detail is for each:
--   "reject"   Fail the message. The detail is the reason.
--   "retry"    Retry the message after a backoff, if attempts remain. The detail is the reason.
--   "release"  Give the message back, to the front. The detail is a delay in ms.
--   "snooze"   Give the message back, to the back. The detail is a delay in ms.
-- Any other action is an ack, and names the kind of result that comes with the ack:
--   "whole"    The detail is the result.
--   "tail"     The detail is the end of a result that is too large.
--   "missing"  The detail says why there is no result.
--   "none"     The job was not tracked when it was claimed. Used only with a hand-on.
local bounds = require("lib.util.bounds")
local claim_messages = require("lib.consume.claim_messages")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local settle = require("lib.consume.settle")

-- A worker sends a result, even an empty one, for every job that was tracked when it was claimed.
-- So an ack without a result stores this text if its message is tracked by now.
local NO_RESULT_REASON = "no result was kept, since its job began before the message was tracked"
local FIRST_ACK = 8 -- the position in ARGV
local VALUES_PER_SETTLEMENT = 4

local max_count = tonumber(ARGV[1])
local lease = ARGV[2]
local owner = ARGV[3]
local nonce = ARGV[4]
local has_other_claims = ARGV[5] == "1"
local memory_check = ARGV[6]
local ack_count = tonumber(ARGV[7])
local last_ack = FIRST_ACK + ack_count - 1
local has_other_settlements = #ARGV > last_ack

queue.open("pending", "claims", "leases", "settled", "delayed")
if has_other_settlements then
  queue.check_types("waiting", "failed")
  queue.check_key_type(queue.redis_keys.outbox, "hash")
  queue.check_key_type(queue.redis_keys.routes, "zset")
end
if queue.uses_ordering then
  queue.check_types("waiting") -- where a successor may go
end
local settings = policy.read()
if queue.uses_limits then
  local limits = require("lib.settings.limits")
  limits.read() -- refuses a damaged setting before the first write
end

local is_server_full = memory_check == "full"
if memory_check == "check" then
  local has_room = require("lib.util.has_room")
  is_server_full = not has_room()
end

queue.run_even_if_full()
local ack_receipts = { unpack(ARGV, FIRST_ACK, last_ack) }
local statuses, bytes = settle.ack(ack_receipts, NO_RESULT_REASON, "missing")
local settlement_count = ack_count
if has_other_settlements then
  local ack_and_hand_on = require("lib.transfer.ack_and_hand_on")
  local reject_release = require("lib.consume.reject_release")
  -- The backoff is random, and before Redis 7 every run of a script starts with the same seed.
  math.randomseed(tonumber(nonce:sub(2), 16))
  settlement_count = settlement_count + (#ARGV - last_ack) / VALUES_PER_SETTLEMENT

  -- Returns the acks with a hand-on that follow each other from position `first` of ARGV on.
  local function read_hand_ons(first)
    local hand_ons = {}
    for i = first, #ARGV, VALUES_PER_SETTLEMENT do
      local action, receipt, detail, next_messages = unpack(ARGV, i, i + VALUES_PER_SETTLEMENT - 1)
      if next_messages == "" then
        break
      end
      hand_ons[#hand_ons + 1] = {
        receipt = receipt, next_messages = next_messages,
        result = action == "none" and NO_RESULT_REASON or detail,
        result_kind = action == "none" and "missing" or action,
        messages = nil, batch = nil, -- room for what `ack_and_hand_on` adds
      }
    end
    return hand_ons
  end

  while #statuses < settlement_count and bytes < bounds.BYTES do
    local position = last_ack + 1 + (#statuses - ack_count) * VALUES_PER_SETTLEMENT
    local action, receipt, detail, next_messages =
      unpack(ARGV, position, position + VALUES_PER_SETTLEMENT - 1)
    local new_statuses, moved_bytes
    if action == "reject" or action == "retry" then
      local may_retry = action == "retry"
      new_statuses, moved_bytes = reject_release.reject({ receipt }, settings, may_retry, detail)
    elseif action == "release" or action == "snooze" then
      local to_front = action == "release"
      new_statuses, moved_bytes = reject_release.release({ receipt }, tonumber(detail), to_front)
    elseif next_messages ~= "" then
      new_statuses, moved_bytes = ack_and_hand_on(read_hand_ons(position), bounds.BYTES - bytes)
    else -- an ack with a result
      local result, result_kind = detail, action
      new_statuses, moved_bytes = settle.ack({ receipt }, result, result_kind)
    end
    for _, status in ipairs(new_statuses) do
      statuses[#statuses + 1] = status
    end
    bytes = bytes + moved_bytes + #detail
  end
end

if #statuses < settlement_count then
  max_count = 0
end
return {
  statuses,
  claim_messages(settings, max_count, lease, owner, nonce, has_other_claims, is_server_full),
  queue.has_new_completion,
}
