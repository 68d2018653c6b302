-- Purges, cancels or moves out messages that the caller has just read, if they are still there.
--
-- KEYS   the queue's
-- ARGV   the event ("purged", "cancelled" or "moved"); the operator; the reason, or for a move the
--        other queue; a nonce; the durability, as lib/outbox.lua keeps it; whether to forget their
--        ids (0|1); the part (see lib/places.lua); for pending, the depths at which the first and
--        the last of them were read; then for each message its handle, its id and its attempt
-- Reply  1 (removed) or 0 (gone) for each, and how many ids were forgotten
-- Cost   O(page), which the caller bounds, and for pending the walks to them from the nearer end
-- Repeat safe
local history = require("lib.history")
local places = require("lib.places")
local queue = require("lib.queue")

local keys = queue.keys
local event, operator, reason, nonce, durability = unpack(ARGV, 1, 5)
local forgets, part, first, last = ARGV[6] == "1", ARGV[7], tonumber(ARGV[8]), tonumber(ARGV[9])

queue.open("pending", "ids", "claims", "leases", "delayed", "waiting", "failed", "quarantine")
queue.expect(keys.cancels, "hash")
queue.expect(keys.outbox, "hash")

local handles, results, found = {}, {}, {}
for i = 10, #ARGV, 3 do
  handles[#handles + 1] = ARGV[i]
end
local read = part == "pending" and places.pending_reader(handles, first, last) or places.read
for n, handle in ipairs(handles) do
  local message = read(part, handle)
  results[n], found[#found + 1] = message and 1 or 0, message or nil
  if message then
    message.id, message.attempt = ARGV[8 + 3 * n], tonumber(ARGV[9 + 3 * n])
  end
end

queue.run_even_if_full()
if #found == 0 then
  return { results, 0 }
elseif event == "moved" then
  local outbox = require("lib.outbox")
  outbox.add(part, found, reason, operator, nonce, durability)
  reason = "to " .. reason
elseif event == "cancelled" and part == "claimed" then
  local cancels = require("lib.cancels")
  cancels(found)
end
places.remove(part, found)
local forgotten = 0
for _, message in ipairs(forgets and found or {}) do
  forgotten = forgotten + redis.call("HDEL", keys.ids, message.id)
end
queue.count(event, #found)
history(event, found, reason, operator)
return { results, forgotten }
