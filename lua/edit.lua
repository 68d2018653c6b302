-- Replaces the envelope of a message that is not claimed, if it is still as the caller read it.
--
-- KEYS   the queue's
-- ARGV   the operator, the old envelope, the new one, the part and the message (see `read_all` in
--        lib/states/locations.lua)
-- Reply  1, or 0 if it has changed or moved on
-- Cost   O(1), and for a pending message the walk to it from the nearer end
-- Repeat safe: it answers 0
local clock = require("lib.util.clock")
local delayed = require("lib.states.delayed")
local record_event = require("lib.history.record_event")
local index = require("lib.index.index")
local ordering = require("lib.ordering.ordering")
local dead_letters = require("lib.states.dead_letters")
local locations = require("lib.states.locations")
local queue = require("lib.queue")
local order_entries = require("lib.ordering.order_entries")

local keys = queue.keys
local operator, old, new, part = unpack(ARGV, 1, 4)

queue.open("pending", "delayed", "waiting", "failed", "quarantine")

local message = locations.read_all(part, 5)[1]
if not message or message.envelope ~= old then
  return 0
end

queue.run_even_if_full()
local handle = message.handle
message.envelope = new
if part == "pending" then
  redis.call("LSET", keys.pending, -handle - 1, new)
elseif part == "followers" then
  ordering.rewrite(message, order_entries.terms(handle))
elseif part == "delayed" then
  local token = (handle:match("^%d+%-%d+%-%d+") or "0-0-0") .. "-" .. clock.stamp
    .. (handle:match("%-front$") or "")
  local due = redis.call("ZSCORE", keys.delayed, handle) or delayed.due_of(handle)
  redis.call("HSET", keys.waiting, token, new)
  redis.call("ZADD", keys.delayed, due, token)
  index.put({ message }, part, { token })
  delayed.remove({ token ~= handle and handle or nil })
else
  dead_letters.add(part, message) -- a stream's entry cannot be changed, so this is a new one
  locations.remove(part, { message })
end
queue.count("edited", 1)
record_event("edited", { { id = message.id, attempt = message.attempt } }, "", operator)
return 1
