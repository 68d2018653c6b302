-- Finds the messages of some ids through the index. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   whether to return the envelopes of claimed, failed and quarantined messages (0|1), ids
-- Reply  for each id handled: its record or nil; what else has to be scanned for it ("", "pending"
--        or "all"); and for each message its part and its row, as lib/states/pages.lua describes rows
-- Cost   O(ids), bounded, and for a pending message the walk to it from the nearer end
local bounds = require("lib.util.bounds")
local lists = require("lib.util.lists")
local lookup = require("lib.index.lookup")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local keys = queue.keys
local with_envelopes, ids = ARGV[1] == "1", bounds.arguments(2)

queue.open("pending", "claims", "leases", "delayed", "waiting", "failed", "quarantine")

local function row_of(message)
  local part, handle = message.part, message.handle
  if part == "pending" then
    return { handle, message.envelope }
  elseif part == "followers" then
    return pages.follower(handle, message.envelope)
  elseif part == "delayed" then
    local delayed = require("lib.states.delayed")
    local due = redis.call("ZSCORE", keys.delayed, handle) or delayed.due_of(handle)
    return { handle, due, message.envelope }
  elseif part == "claimed" then
    local detail = with_envelopes and "envelopes" or "headers"
    local read = pages.claim_reader({ handle }, nil, "", detail)
    local row = read(1, redis.call("ZSCORE", keys.leases, handle) or message.deadline or "0")
    message.envelope = row[6]
    return row
  end
  message.entry, message.unreadable = handle, message.unreadable and "1"
  return pages.parked(message, with_envelopes)
end

local results, bytes = {}, 0
for i, stored in ipairs(redis.call("HMGET", keys.ids, unpack(ids))) do
  local messages, scan = lookup.find(ids[i], stored)
  for n, message in ipairs(messages) do
    messages[n] = { message.part, row_of(message) }
    bytes = bytes + #message.envelope
  end
  results[i] = { stored, scan or "", messages }
  if bytes >= bounds.BYTES or lists.is_spent() then
    break
  end
end
return results
