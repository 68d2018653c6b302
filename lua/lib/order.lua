-- Moves keyed messages through their turns. lib/tickets.lua describes what is stored.
-- A function that may start a follower returns the bytes that it moved for that.
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local index = require("lib.index")
local key_of = require("lib.key_of")
local pending = require("lib.pending")
local queue = require("lib.queue")
local tickets = require("lib.tickets")

local keys = queue.keys
local order = {}

function order.skips()
  return redis.call("HGET", keys.meta, "skip_key_failures") == "1"
end

local function follow(message, ticket)
  redis.call("HSET", keys.followers, ticket, message.envelope)
  index.put({ message }, "followers", { ticket })
  return true
end

-- Returns true if the message now waits behind its key. If not, the caller places it.
function order.join(message, due, front)
  local key = key_of(message.envelope)
  if key then
    due = due > clock.ms and due or 0
    local ticket, is_behind = tickets.draw(key, message.id or "", due, front)
    return is_behind and follow(message, ticket)
  end
end

-- Stores a follower's new envelope and terms. It keeps its place in its key, under a new ticket so
-- as not to pass for the message that others have read.
function order.rewrite(message, due, front)
  follow(message, tickets.reissue(message.ticket, due, front))
  redis.call("ZREM", keys.tickets, message.ticket)
  redis.call("HDEL", keys.followers, message.ticket)
end

-- This ticket has become its key's first. Its message goes to the back, so that keys take turns.
function order.start(ticket)
  local text, due, front = redis.call("HGET", keys.followers, ticket), tickets.terms(ticket)
  local message = { part = "followers", handle = ticket, id = tickets.id(ticket), envelope = text }
  if not text then
    tickets.bring_forward(ticket)
    return 0
  elseif due > 0 then
    delayed.add(message, due, front)
  else
    pending.push({ message }, front)
  end
  redis.call("HDEL", keys.followers, ticket)
  return #text
end

function order.drop(ticket)
  local first, second, third = unpack(tickets.first(tickets.key(ticket), "3"))
  if second == ticket and tickets.is_held(first) then
    tickets.bring_forward(third)
  end
  local bytes = first == ticket and second and order.start(second) or 0
  redis.call("ZREM", keys.tickets, ticket)
  redis.call("ZREM", keys.blocked, ticket)
  return bytes
end

-- That of a message as lib/places.lua reads it, or of a claim. Nil if it has none: it was skipped,
-- or another client has pushed it.
function order.ticket_of(message)
  if message.is_parked then
    return message.ticket and tickets.block(message.ticket) and message.ticket or nil
  elseif message.ticket then
    return message.ticket
  end
  local key = message.key or message.envelope and key_of(message.envelope)
  local first = key and tickets.first(key)[1]
  return first and tickets.id(first) == message.id and not tickets.block(first)
    and first or nil
end

-- The message is about to be parked in this part. It takes its ticket along, unless it is skipped.
function order.park(part, message)
  local ticket = order.ticket_of(message)
  message.ticket = not order.skips() and ticket or nil
  if message.ticket then
    local sign = tickets.ahead(ticket) and -1 or 1
    redis.call("ZADD", keys.blocked, sign * tickets[part], ticket)
  end
  return ticket and not message.ticket and order.drop(ticket) or 0
end

-- A parked message is retried, perhaps with new terms. One that was skipped comes after all of its
-- key. Returns as `join`.
function order.resume(message, due, front)
  local ticket = order.ticket_of(message)
  if not ticket then
    return order.join(message, due or 0, front)
  end
  local is_behind = tickets.last(tickets.key(ticket), ticket) ~= nil
  if is_behind and due then
    order.rewrite(message, due, front)
  elseif is_behind then
    follow(message, ticket)
  end
  redis.call("ZREM", keys.blocked, ticket)
  return is_behind
end

-- Frees the keys whose hold is over, and under the policy "skip" the blocked ones.
-- Returns whether more may be left.
function order.sweep()
  local lowest, bytes = order.skips() and "-inf" or "(" .. tickets.quarantine, 0
  local due = redis.call("ZRANGEBYSCORE", keys.blocked, lowest, clock.now, "LIMIT", 0, 200)
  for _, ticket in ipairs(due) do
    bytes = bytes + order.drop(ticket)
    if bytes >= bounds.BYTES then
      return true
    end
  end
  return #due == 200
end

return order
