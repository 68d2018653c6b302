-- Purges, cancels or moves out messages that the caller has just read, if they are still there.
--
-- KEYS   the queue's
-- ARGV   the event ("purged", "cancelled" or "moved"); the operator; the reason, or for a move the
--        other queue; a postmark (see lib/outbox.lua); whether to forget their ids (0|1); whether
--        it will come to their followers (0|1); the removal's name (see lib/leave.lua); the part
--        and the messages (see `read_all` in lib/places.lua)
-- Reply  1 (removed), 0 (gone) or -1 (it stays behind its key) for each, and how many ids were
--        forgotten
-- Cost   O(page), which the caller bounds, and for pending the walks to them from the nearer end
-- Repeat safe
local history = require("lib.history")
local ids = require("lib.ids")
local index = require("lib.index")
local leave = require("lib.leave")
local places = require("lib.places")
local queue = require("lib.queue")

local keys = queue.keys
local event, operator, reason, postmark = unpack(ARGV, 1, 4)
local forgets, wants_more, name, part = ARGV[5] == "1", ARGV[6] == "1", ARGV[7], ARGV[8]

queue.open("pending", "claims", "leases", "delayed", "waiting", "failed", "quarantine")
queue.expect(keys.cancels, "hash")
queue.expect(keys.outbox, "hash")
queue.expect(keys.routes, "zset")
queue.expect(keys.removals, "zset")

local results, there, found = {}, {}, {}
for n, message in ipairs(places.read_all(part, 9)) do
  results[n], there[#there + 1] = 0, message or nil
  if message then
    message.n = n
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
  return { results, 0 }
elseif event == "moved" then
  local outbox = require("lib.outbox")
  outbox.add_moved(part, found, reason, operator, postmark)
  index.put(found, "ended", "moved " .. reason)
  reason = "to " .. reason
elseif event == "cancelled" and part == "claimed" then
  local cancels = require("lib.cancels")
  cancels(found)
  for _, claim in ipairs(found) do -- lib/done.lua looks for the receipt
    index.put({ claim }, "ended", claim.replacement and event or event .. " " .. claim.handle)
  end
else
  index.put(found, "ended", event)
end
places.remove(part, found)
if queue.orders then
  leave.run(found, wants_more, name)
end
if part == "pending" then
  local positions = require("lib.positions")
  positions.prune_gaps()
end
local forgotten = 0
for _, message in ipairs(forgets and found or {}) do
  local stored = message.id ~= "" and redis.call("HGET", keys.ids, message.id)
  if stored and not ids.has_place(stored) then
    forgotten = forgotten + redis.call("HDEL", keys.ids, message.id)
  end
end
queue.count(event, #found)
history(event, found, reason, operator)
return { results, forgotten }
