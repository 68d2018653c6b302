-- Purges, cancels or moves out messages that the caller has just read, if they are still there.
--
-- KEYS   the queue's
-- ARGV   the event ("purged", "cancelled" or "moved"); the operator; the reason, or for a move the
--        other queue; a postmark (see lib/transfer/outbox.lua); whether to forget their ids (0|1); whether
--        it will come to their followers (0|1); the removal's name (see lib/ordering/keyed_removal.lua); the part
--        and the messages (see `read_all` in lib/states/locations.lua)
-- Reply  1 (removed), 0 (gone) or -1 (it stays behind its key) for each, and how many ids were
--        forgotten
-- Cost   O(page), which the caller bounds, and for pending the walks to them from the nearer end
-- Repeat safe
local record_event = require("lib.history.record_event")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local keyed_removal = require("lib.ordering.keyed_removal")
local locations = require("lib.states.locations")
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
for n, message in ipairs(locations.read_all(part, 9)) do
  results[n], there[#there + 1] = 0, message or nil
  if message then
    message.n = n
  end
end
if queue.orders then
  keyed_removal.prepare(there, event == "moved")
end
for _, message in ipairs(there) do
  results[message.n] = message.stays and -1 or 1
  found[#found + 1] = not message.stays and message or nil
end

queue.run_even_if_full()
if #found == 0 then
  return { results, 0 }
elseif event == "moved" then
  local outbox = require("lib.transfer.outbox")
  outbox.add_moved(part, found, reason, operator, postmark)
  index.put(found, "ended", "moved " .. reason)
  reason = "to " .. reason
elseif event == "cancelled" and part == "claimed" then
  local remember_cancelled = require("lib.consume.remember_cancelled")
  remember_cancelled(found)
  for _, claim in ipairs(found) do -- lib/consume/record_done.lua looks for the receipt
    index.put({ claim }, "ended", claim.replacement and event or event .. " " .. claim.handle)
  end
else
  index.put(found, "ended", event)
end
locations.remove(part, found)
if queue.orders then
  keyed_removal.run(found, wants_more, name)
end
if part == "pending" then
  local pending_numbers = require("lib.index.pending_numbers")
  pending_numbers.prune_gaps()
end
local forgotten = 0
for _, message in ipairs(forgets and found or {}) do
  local stored = message.id ~= "" and redis.call("HGET", keys.ids, message.id)
  if stored and not id_retention.has_place(stored) then
    forgotten = forgotten + redis.call("HDEL", keys.ids, message.id)
  end
end
queue.count(event, #found)
record_event(event, found, reason, operator)
return { results, forgotten }
