-- Removes messages that the caller has just read, if they are still there. A move puts them in the
-- outbox (see lib/transfer/outbox.lua).
--
-- Used by  `qctl purge`, `qctl cancel` and `qctl move`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the event: "purged", "cancelled" or "moved"
--          2     the operator
--          3     the reason, or for a move the target queue's name
--          4     the transfer options for a move (see `outbox.add`)
--          5     whether to delete the records of the messages' ids (0|1)
--          6     whether the caller will go on to remove successors (0|1)
--          7     the removal's name (see lib/ordering/keyed_removal.lua)
--          8     the messages' part
--          9...  the messages, as `read_all` in lib/states/locations.lua takes them
-- Reply    1  a number for each message: 1 if it was removed, 0 if it was gone, or -1 if it has to
--             stay behind an earlier message of its ordering key
--          2  how many id records were deleted
--          3  whether a batch's completion was added to the outbox (0|1)
-- Cost     O(messages), which the caller bounds. For pending messages, Redis also walks to them
--          from the nearer end of the list.
-- Repeat   Safe.
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local keyed_removal = require("lib.ordering.keyed_removal")
local locations = require("lib.states.locations")
local queue = require("lib.queue")
local record_event = require("lib.history.record_event")

local FIRST_MESSAGE = 9 -- the position in ARGV
local REMOVED, GONE, STAYS = 1, 0, -1

local redis_keys = queue.redis_keys
local event, operator, reason, transfer_options = unpack(ARGV, 1, 4)
local forgets_ids = ARGV[5] == "1"
local will_remove_successors = ARGV[6] == "1"
local removal_name = ARGV[7]
local part = ARGV[8]

queue.open("pending", "claims", "leases", "delayed", "waiting", "failed", "quarantine")
queue.check_key_type(redis_keys.cancels, "hash")
queue.check_key_type(redis_keys.outbox, "hash")
queue.check_key_type(redis_keys.routes, "zset")
queue.check_key_type(redis_keys.removals, "zset")

local results, present, removed = {}, {}, {}
for position, message in ipairs(locations.read_all(part, FIRST_MESSAGE)) do
  results[position] = GONE
  if message then
    message.n = position -- a move stores this field, so its name is part of the format
    present[#present + 1] = message
  end
end
if queue.uses_ordering then
  keyed_removal.find_entries(present, event == "moved")
end
for _, message in ipairs(present) do
  if message.must_stay then
    results[message.n] = STAYS
  else
    results[message.n] = REMOVED
    removed[#removed + 1] = message
  end
end

queue.run_even_if_full()
if #removed == 0 then
  return { results, 0, 0 }
elseif event == "moved" then
  local outbox = require("lib.transfer.outbox")
  local target = reason
  outbox.add_moved(part, removed, target, operator, transfer_options)
  index.move_messages(removed, "ended", "moved " .. target)
  reason = "to " .. target
elseif event == "cancelled" and part == "claimed" then
  local remember_cancelled = require("lib.consume.remember_cancelled")
  remember_cancelled(removed)
  -- The final state names the receipt, so that a late ack can override the cancel (see
  -- lib/consume/record_done.lua).
  for _, claim in ipairs(removed) do
    index.move_messages({ claim }, "ended",
      claim.replacement and event or event .. " " .. claim.handle)
  end
else
  index.move_messages(removed, "ended", event)
end
locations.remove(part, removed)
if queue.uses_ordering then
  keyed_removal.remove_or_lock_entries(removed, will_remove_successors, removal_name)
end
if part == "pending" then
  local pending_numbers = require("lib.index.pending_numbers")
  pending_numbers.prune_gaps()
end
local forgotten = 0
for _, message in ipairs(forgets_ids and removed or {}) do
  local record_text = message.id ~= "" and redis.call("HGET", redis_keys.ids, message.id)
  if record_text and not id_retention.has_location(record_text) then
    forgotten = forgotten + redis.call("HDEL", redis_keys.ids, message.id)
  end
end
queue.add_to_counter(event, #removed)
record_event(event, removed, reason, operator)
return { results, forgotten, queue.has_new_completion and 1 or 0 }
