-- Finds the messages of some ids through the index. It changes nothing.
--
-- Used by  Every command that takes ids, such as `qctl status`, `qctl cancel` and `qctl edit`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     whether to return the envelopes of claims and dead letters (0|1)
--          2...  the ids
-- Reply    A list for each id handled, with:
--          1  the id's record, or nil
--          2  what the caller must still scan for this id: "", "pending" or "all"
--          3  a pair of part and row for each message (see lib/states/pages.lua for the rows)
-- Cost     O(ids), bounded. For a pending message, Redis also walks to it from the nearer end of
--          the list.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local lists = require("lib.util.lists")
local lookup = require("lib.index.lookup")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local with_envelopes = ARGV[1] == "1"
local ids = bounds.arguments(2)

queue.open("pending", "claims", "leases", "delayed", "waiting", "failed", "quarantine")

-- Returns the same row that a listing of the message's part would give.
local function row_of(message)
  local part = message.part
  local handle = message.handle
  if part == "pending" then
    return { handle, message.envelope }
  elseif part == "followers" then
    return pages.successor_row(handle, message.envelope)
  elseif part == "delayed" then
    local delayed = require("lib.states.delayed")
    local due = redis.call("ZSCORE", redis_keys.delayed, handle) or delayed.due_of(handle)
    return { handle, due, message.envelope }
  elseif part == "claimed" then
    local detail = with_envelopes and "envelopes" or "headers"
    local read_row = pages.claim_reader({ handle }, nil, "", detail)
    local deadline = redis.call("ZSCORE", redis_keys.leases, handle) or message.deadline or "0"
    local row = read_row(1, deadline)
    message.envelope = row[6] -- so that its size counts towards the byte bound
    return row
  end
  -- Convert the dead letter back to the form of `dead_letters.read`.
  message.entry, message.unreadable = handle, message.unreadable and "1"
  return pages.dead_letter_row(message, with_envelopes)
end

local results = {}
local bytes = 0
for i, record_text in ipairs(redis.call("HMGET", redis_keys.ids, unpack(ids))) do
  local messages, scan_needed = lookup.find(ids[i], record_text)
  for n, message in ipairs(messages) do
    messages[n] = { message.part, row_of(message) }
    bytes = bytes + #message.envelope
  end
  results[i] = { record_text, scan_needed or "", messages }
  if bytes >= bounds.BYTES or lists.is_over_budget() then
    break
  end
end
return results
