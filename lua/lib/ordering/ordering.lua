-- Moves keyed messages through their turns. lib/ordering/order_entries.lua describes what is stored.
-- A function that may start a follower returns the bytes that it moved for that.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local delayed = require("lib.states.delayed")
local index = require("lib.index.index")
local ordering_key_of = require("lib.format.ordering_key_of")
local pending = require("lib.states.pending")
local queue = require("lib.queue")
local order_entries = require("lib.ordering.order_entries")

local keys = queue.keys
local ordering = {}

function ordering.skips()
  return redis.call("HGET", keys.meta, "skip_key_failures") == "1"
end

local function follow(message, ticket)
  redis.call("HSET", keys.followers, ticket, message.envelope)
  index.put({ message }, "followers", { ticket })
  return true
end

-- Returns true if the message now waits behind its key. If not, the caller places it.
function ordering.join(message, due, front)
  local key = ordering_key_of(message.envelope)
  if key then
    due = due > clock.ms and due or 0
    local ticket, is_behind = order_entries.draw(key, message.id or "", due, front)
    return is_behind and follow(message, ticket)
  end
end

-- Stores a follower's new envelope and terms. It keeps its place in its key, under a new ticket so
-- as not to pass for the message that others have read.
function ordering.rewrite(message, due, front)
  follow(message, order_entries.reissue(message.ticket, due, front))
  redis.call("ZREM", keys.tickets, message.ticket)
  redis.call("HDEL", keys.followers, message.ticket)
end

-- This ticket has become its key's first. Its message goes to the back, so that keys take turns.
function ordering.start(ticket)
  local text, due, front = redis.call("HGET", keys.followers, ticket), order_entries.terms(ticket)
  local message = { part = "followers", handle = ticket, id = order_entries.id(ticket), envelope = text }
  if not text then
    order_entries.bring_forward(ticket)
    return 0
  elseif due > 0 then
    delayed.add(message, due, front)
  else
    pending.push({ message }, front)
  end
  redis.call("HDEL", keys.followers, ticket)
  return #text
end

function ordering.drop(ticket)
  local first, second, third = unpack(order_entries.first(order_entries.key(ticket), "3"))
  if second == ticket and order_entries.is_held(first) then
    order_entries.bring_forward(third)
  end
  local bytes = first == ticket and second and ordering.start(second) or 0
  redis.call("ZREM", keys.tickets, ticket)
  redis.call("ZREM", keys.blocked, ticket)
  return bytes
end

-- That of a message as lib/states/locations.lua reads it, or of a claim. Nil if it has none: it was skipped,
-- or another client has pushed it.
function ordering.ticket_of(message)
  if message.is_parked then
    return message.ticket and order_entries.block(message.ticket) and message.ticket or nil
  elseif message.ticket then
    return message.ticket
  end
  local key = message.key or message.envelope and ordering_key_of(message.envelope)
  local first = key and order_entries.first(key)[1]
  return first and order_entries.id(first) == message.id and not order_entries.block(first)
    and first or nil
end

-- The message is about to be parked in this part. It takes its ticket along, unless it is skipped.
function ordering.park(part, message)
  local ticket = ordering.ticket_of(message)
  message.ticket = not ordering.skips() and ticket or nil
  if message.ticket then
    local sign = order_entries.ahead(ticket) and -1 or 1
    redis.call("ZADD", keys.blocked, sign * order_entries[part], ticket)
  end
  return ticket and not message.ticket and ordering.drop(ticket) or 0
end

-- A parked message is retried, perhaps with new terms. One that was skipped comes after all of its
-- key. Returns as `join`.
function ordering.resume(message, due, front)
  local ticket = ordering.ticket_of(message)
  if not ticket then
    return ordering.join(message, due or 0, front)
  end
  local is_behind = order_entries.last(order_entries.key(ticket), ticket) ~= nil
  if is_behind and due then
    ordering.rewrite(message, due, front)
  elseif is_behind then
    follow(message, ticket)
  end
  redis.call("ZREM", keys.blocked, ticket)
  return is_behind
end

-- Frees the keys whose hold is over, and under the policy "skip" the blocked ones.
-- Returns whether more may be left.
function ordering.sweep()
  local lowest, bytes = ordering.skips() and "-inf" or "(" .. order_entries.quarantine, 0
  local due = redis.call("ZRANGEBYSCORE", keys.blocked, lowest, clock.now, "LIMIT", 0, 200)
  for _, ticket in ipairs(due) do
    bytes = bytes + ordering.drop(ticket)
    if bytes >= bounds.BYTES then
      return true
    end
  end
  return #due == 200
end

return ordering
