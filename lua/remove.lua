-- Purges, cancels or moves out messages that the caller has just read, if they are still there.
--
-- KEYS   the queue's
-- ARGV   the event ("purged", "cancelled" or "moved"); the operator; the reason, or for a move the
--        other queue; a postmark (see lib/outbox.lua); whether to forget their ids (0|1); whether
--        it will come to their followers (0|1); the part (see lib/places.lua); for pending, the
--        depths at which the first and the last of them were read; then for each message its
--        handle, its id and its attempt
-- Reply  1 (removed), 0 (gone) or -1 (it stays behind its key) for each, how many ids were
--        forgotten, and the tickets to give to free_keys.lua
-- Cost   O(page), which the caller bounds, and for pending the walks to them from the nearer end
-- Repeat safe
local history = require("lib.history")
local leave = require("lib.leave")
local places = require("lib.places")
local queue = require("lib.queue")

local keys = queue.keys
local event, operator, reason, postmark = unpack(ARGV, 1, 4)
local forgets, wants_more = ARGV[5] == "1", ARGV[6] == "1"
local part, first, last = ARGV[7], tonumber(ARGV[8]), tonumber(ARGV[9])

queue.open("pending", "ids", "claims", "leases", "delayed", "waiting", "failed", "quarantine")
queue.expect(keys.cancels, "hash")
queue.expect(keys.outbox, "hash")

local handles, results, there, found = {}, {}, {}, {}
for i = 10, #ARGV, 3 do
  handles[#handles + 1] = ARGV[i]
end
local read = part == "pending" and places.pending_reader(handles, first, last) or places.read
for n, handle in ipairs(handles) do
  local message = read(part, handle)
  results[n], there[#there + 1] = 0, message or nil
  if message then
    message.n, message.id, message.attempt = n, ARGV[8 + 3 * n], tonumber(ARGV[9 + 3 * n])
  end
end
if queue.orders then
  leave.prepare(there, event == "moved")
end
for _, message in ipairs(there) do
  results[message.n] = message.stays and -1 or 1
  found[#found + 1] = not message.stays and message or nil
end

queue.run_even_if_full()
if #found == 0 then
  return { results, 0, {} }
elseif event == "moved" then
  local outbox = require("lib.outbox")
  outbox.add_moved(part, found, reason, operator, postmark)
  reason = "to " .. reason
elseif event == "cancelled" and part == "claimed" then
  local cancels = require("lib.cancels")
  cancels(found)
end
places.remove(part, found)
local held, forgotten = queue.orders and leave.run(found, wants_more) or {}, 0
for _, message in ipairs(forgets and found or {}) do
  forgotten = forgotten + redis.call("HDEL", keys.ids, message.id)
end
queue.count(event, #found)
history(event, found, reason, operator)
return { results, forgotten, held }
