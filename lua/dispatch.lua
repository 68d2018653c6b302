-- A worker's one script: settles the jobs that have ended, and then claims for the free slots.
--
-- KEYS   the queue's; all of them if there are other settlements than plain acks
-- ARGV   the five of claim.lua, where the count may be 0; the room that its jobs need (see below);
--        the number of acks, and their receipts. Then for each other settlement its verb, its
--        receipt, a detail and what it hands on (see lib/transfer/ack_and_hand_on.lua; "" for nothing). The verb is
--        "reject" or "retry" with a reason, "release" (to the front) or "snooze" with a delay in
--        ms, or for an ack its kind of result with that result
-- Reply  a status for each settlement handled, acks first; then the reply of claim.lua
-- Cost   O(settlements + count), bounded. If it leaves a settlement, it claims nothing
-- Repeat safe for the settlements; claims other messages
--
-- Jobs that hand on add data, so none is claimed while a server is at maxmemory. The room is "" if
-- the jobs need none, "check" to ask this server, and "full" if a next queue's server is full.
local bounds = require("lib.util.bounds")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local settle = require("lib.consume.settle")
local claim_messages = require("lib.consume.claim_messages")

-- A worker sends a result, even an empty one, for every job that was tracked when it was claimed.
local UNTRACKED = "no result was kept, since its job began before the message was tracked"

local count, lease = tonumber(ARGV[1]), ARGV[2]
local owner, nonce, holding = ARGV[3], ARGV[4], ARGV[5] == "1"
local room, last_ack = ARGV[6], 7 + tonumber(ARGV[7])
local has_others = #ARGV > last_ack

queue.open("pending", "claims", "leases", "settled", "delayed")
if has_others then
  queue.need("waiting", "failed")
  queue.expect(queue.keys.outbox, "hash")
  queue.expect(queue.keys.routes, "zset")
end
if queue.orders then
  queue.need("waiting") -- where a follower may go
end
local settings = policy.read()
if queue.limits then
  local limits = require("lib.settings.limits")
  limits.read() -- it may refuse
end

local is_full = room == "full"
if room == "check" then
  local has_room = require("lib.util.has_room")
  is_full = not has_room()
end

queue.run_even_if_full()
local statuses, bytes = settle.ack({ unpack(ARGV, 8, last_ack) }, UNTRACKED, "missing")
local given = last_ack - 7
if has_others then
  local ack_and_hand_on = require("lib.transfer.ack_and_hand_on")
  local reject_release = require("lib.consume.reject_release")
  math.randomseed(tonumber(nonce:sub(2), 16)) -- before Redis 7 every run has the same seed
  given = given + (#ARGV - last_ack) / 4
  for i = last_ack + 1, #ARGV, 4 do
    if bytes >= bounds.BYTES then
      break
    end
    local verb, receipt, detail, packed = unpack(ARGV, i, i + 3)
    local status, moved
    if verb == "reject" or verb == "retry" then
      status, moved = reject_release.reject({ receipt }, settings, verb == "retry", detail)
    elseif verb == "release" or verb == "snooze" then
      status, moved = reject_release.release({ receipt }, tonumber(detail), verb == "release")
    elseif packed ~= "" then
      local is_untracked = verb == "none"
      status, moved = ack_and_hand_on(receipt, packed, is_untracked and UNTRACKED or detail,
        is_untracked and "missing" or verb)
    else
      status, moved = settle.ack({ receipt }, detail, verb)
    end
    statuses[#statuses + 1], bytes = status[1], bytes + moved + #detail
  end
end
count = #statuses < given and 0 or count
return { statuses, claim_messages(settings, count, lease, owner, nonce, holding, is_full) }
