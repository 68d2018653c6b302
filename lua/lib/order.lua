-- Moves keyed messages through their turns. lib/tickets.lua describes what is stored.
-- A function that may start a follower returns the bytes that it moved for that.
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local key_of = require("lib.key_of")
local pending = require("lib.pending")
local queue = require("lib.queue")
local tickets = require("lib.tickets")

local keys = queue.keys
local order = {}

function order.skips()
  return redis.call("HGET", keys.meta, "skip_key_failures") == "1"
end

-- Returns true if the message now waits behind its key. If not, the caller places it.
function order.join(text, id, due, front)
  local key = key_of(text)
  if key then
    local ticket, is_behind = tickets.draw(key, id, due > clock.ms and due or 0, front)
    return is_behind and redis.call("HSET", keys.followers, ticket, text) and true
  end
end

-- This ticket has become its key's first. Its message goes to the back, so that keys take turns.
function order.start(ticket)
  local text, due, front = redis.call("HGET", keys.followers, ticket), tickets.terms(ticket)
  if not text then
    tickets.bring_forward(ticket)
    return 0
  elseif due > 0 then
    delayed.add(text, due, front)
  else
    pending.push({ text }, front)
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

-- A parked message is retried. One that was skipped comes after all of its key. Returns as `join`.
function order.resume(message, text)
  local ticket = order.ticket_of(message)
  if not ticket then
    return order.join(text, message.id or "", 0)
  end
  local is_behind = tickets.last(tickets.key(ticket), ticket) ~= nil
  if is_behind then
    redis.call("HSET", keys.followers, ticket, text)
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
