-- A worker's one script: settles the jobs that have ended, and then claims for the free slots.
--
-- KEYS   the queue's
-- ARGV   the five of claim.lua, where the count may be 0; the number of acks, and their receipts;
--        then for each other settlement its verb, its receipt and a detail. The verb is "reject"
--        or "retry" with a reason, "release" (to the front) or "snooze" with a delay in ms, or for
--        an ack "whole" or "tail" with a result
-- Reply  a status for each settlement handled, acks first; then the reply of claim.lua
-- Cost   O(settlements + count), bounded. If it leaves a settlement, it claims nothing
-- Repeat safe for the settlements; claims other messages
local bounds = require("lib.bounds")
local policy = require("lib.policy")
local queue = require("lib.queue")
local settle = require("lib.settle")
local take = require("lib.take")

local count, lease = tonumber(ARGV[1]), tonumber(ARGV[2])
local owner, nonce, holding = ARGV[3], ARGV[4], ARGV[5] == "1"
local last_ack = 6 + tonumber(ARGV[6])
local has_others = #ARGV > last_ack

queue.open("pending", "claims", "leases", "settled", "delayed")
if has_others then
  queue.need("waiting", "failed")
end
local settings = policy.read()

queue.run_even_if_full()
local statuses = settle.ack({ unpack(ARGV, 7, last_ack) })
if has_others then
  local undone = require("lib.undone")
  math.randomseed(tonumber(nonce:sub(2), 16)) -- before Redis 7 every run has the same seed
  local bytes = 0
  for i = last_ack + 1, #ARGV, 3 do
    local verb, receipts, detail = ARGV[i], { ARGV[i + 1] }, ARGV[i + 2]
    local status, moved
    if verb == "reject" or verb == "retry" then
      status, moved = undone.reject(receipts, settings, verb == "retry", detail)
    elseif verb == "whole" or verb == "tail" then
      status, moved = settle.ack(receipts, detail, verb == "tail"), #detail
    else
      status, moved = undone.release(receipts, tonumber(detail), verb == "release")
    end
    statuses[#statuses + 1], bytes = status[1], bytes + moved
    if bytes >= bounds.BYTES and i + 2 < #ARGV then
      count = 0
      break
    end
  end
end
return { statuses, take(settings, count, lease, owner, nonce, holding) }
