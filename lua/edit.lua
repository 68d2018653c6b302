-- Replaces the envelope of a message that is not claimed, if it is still as the caller read it.
--
-- KEYS   the queue's
-- ARGV   the operator, the id, the attempt, the part and the handle (see lib/places.lua; for
--        pending, the depth), the old envelope and the new
-- Reply  1, or 0 if it has changed or moved on
-- Cost   O(1), but linear in the list for a pending message
-- Repeat safe: it answers 0
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local history = require("lib.history")
local lists = require("lib.lists")
local parked = require("lib.parked")
local places = require("lib.places")
local queue = require("lib.queue")
local tickets = require("lib.tickets")

local keys = queue.keys
local operator, id, attempt, part, handle, old, new = unpack(ARGV)

queue.open("pending", "delayed", "waiting", "failed", "quarantine")

local depth = part == "pending" and lists.locate(keys.pending, old, tonumber(handle))
local message = part ~= "pending" and places.read(part, handle)
if not (depth or message and message.envelope == old) then
  return 0
end

queue.run_even_if_full()
if depth then
  redis.call("LSET", keys.pending, -depth - 1, new)
elseif part == "followers" then
  -- It keeps its place, under a new name so as not to pass for the one that others have read.
  redis.call("HSET", keys.followers, tickets.reissue(handle), new)
  redis.call("ZREM", keys.tickets, handle)
  places.remove(part, { message })
elseif part == "delayed" then
  local token = (handle:match("^%d+%-%d+%-%d+") or "0-0-0") .. "-" .. clock.stamp
    .. (handle:match("%-front$") or "")
  local due = redis.call("ZSCORE", keys.delayed, handle) or delayed.due_of(handle)
  redis.call("HSET", keys.waiting, token, new)
  redis.call("ZADD", keys.delayed, due, token)
  delayed.remove({ token ~= handle and handle or nil })
else
  message.envelope = new -- a stream's entry cannot be changed, so this is a new one
  parked.add(keys[part], message)
  places.remove(part, { message })
end
queue.count("edited", 1)
history("edited", { { id = id, attempt = tonumber(attempt) } }, "", operator)
return 1
