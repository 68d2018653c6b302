-- Replaces the envelope of a message that is not claimed, if the message is still as the caller
-- read it.
--
-- Used by  `qctl edit`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the operator
--          2     the old envelope
--          3     the new envelope
--          4     the message's part
--          5, 6  the message, as `read_all` in lib/states/locations.lua takes it
-- Reply    1 if the message was edited, or 0 if it has changed or moved.
-- Cost     O(1). For a pending message, Redis also walks to it from the nearer end of the list.
-- Repeat   Safe. A repeat answers 0.
local clock = require("lib.util.clock")
local dead_letters = require("lib.states.dead_letters")
local delayed = require("lib.states.delayed")
local index = require("lib.index.index")
local locations = require("lib.states.locations")
local order_entries = require("lib.ordering.order_entries")
local ordering = require("lib.ordering.ordering")
local queue = require("lib.queue")
local record_event = require("lib.history.record_event")

local redis_keys = queue.redis_keys
local operator, old_envelope, new_envelope, part = unpack(ARGV, 1, 4)

queue.open("pending", "delayed", "waiting", "failed", "quarantine")

local message = locations.read_all(part, 5)[1]
if not message or message.envelope ~= old_envelope then
  return 0
end

queue.run_even_if_full()
local handle = message.handle
message.envelope = new_envelope
if part == "pending" then
  redis.call("LSET", redis_keys.pending, -handle - 1, new_envelope)
elseif part == "followers" then
  ordering.rewrite_successor(message, order_entries.due_and_front(handle))
elseif part == "delayed" then
  -- The message gets a new token, so that a client that has read the old message cannot change the
  -- new one by mistake.
  local token = (handle:match("^%d+%-%d+%-%d+") or "0-0-0") .. "-" .. clock.micros_text
    .. (handle:match("%-front$") or "")
  local due = redis.call("ZSCORE", redis_keys.delayed, handle) or delayed.due_of(handle)
  redis.call("HSET", redis_keys.waiting, token, new_envelope)
  redis.call("ZADD", redis_keys.delayed, due, token)
  index.move_messages({ message }, part, { token })
  delayed.remove({ token ~= handle and handle or nil })
else
  -- A stream entry cannot be changed, so add a new entry and remove the old one.
  dead_letters.add(part, message)
  locations.remove(part, { message })
end
queue.add_to_counter("edited", 1)
record_event("edited", { { id = message.id, attempt = message.attempt } }, "", operator)
return 1
