-- What the removal of messages means for their keys.
--
-- A removal that has yet to come to a key's followers keeps the ticket of the head that it has
-- taken, so that no follower starts. The sorted set `removals` has each such ticket after the name
-- of its removal. The name is made from what the operator chose, so a repeat has the same name, and
-- frees what an interrupted run has left.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local key_locks = require("lib.ordering.key_locks")
local ordering = require("lib.ordering.ordering")
local queue = require("lib.queue")
local order_entries = require("lib.ordering.order_entries")

local keys = queue.keys
local keyed_removal = {}

local HOLD_MS = 300000 -- after which a sweep frees the keys of a removal that has died

-- Sets each message's `ticket`. In a move, one that would overtake another of its key `stays`.
function keyed_removal.prepare(messages, is_move)
  local leaving = {}
  for _, message in ipairs(messages) do
    local ticket = ordering.ticket_of(message)
    local ahead = is_move and ticket and order_entries.ahead(ticket)
    message.ticket, message.stays = ticket, ahead and not leaving[ahead] or nil
    if ticket and not message.stays then
      leaving[ticket] = true
    end
  end
end

-- With `wants_more` the caller has yet to come to the followers, so none of them starts. Without,
-- it may still want another copy of an id.
function keyed_removal.run(messages, wants_more, name)
  local held, running, bytes = {}, {}, 0
  for _, message in ipairs(messages) do
    local ticket = message.ticket
    if ticket and key_locks.may_run(message) then
      running[#running + 1] = message
    elseif ticket then
      local first, second = unpack(order_entries.first(order_entries.key(ticket), "2"))
      if first == ticket and second
        and (wants_more or order_entries.id(second) == message.id or bytes >= bounds.BYTES) then
        redis.call("ZADD", keys.blocked, clock.digits(clock.ms + HOLD_MS), ticket)
        held[#held + 1], held[#held + 2] = 0, name .. "\t" .. ticket
      else
        bytes = bytes + ordering.drop(ticket)
      end
    end
  end
  key_locks.add(running)
  if #held > 0 then
    bounds.call("ZADD", keys.removals, held)
    redis.call("PEXPIRE", keys.removals, HOLD_MS)
  end
end

-- Frees the keys that the removal of this name holds, or with "" those of all removals. Returns
-- whether more may be left.
function keyed_removal.finish(name)
  local low, high = "[" .. name, name == "" and "+" or "(" .. name .. "\n"
  local held, bytes = redis.call("ZRANGE", keys.removals, low, high, "BYLEX", "LIMIT", 0, 250), 0
  for _, member in ipairs(held) do
    local ticket = member:match("\t(.*)") or ""
    bytes = bytes + (order_entries.is_held(ticket) and ordering.drop(ticket) or 0)
    redis.call("ZREM", keys.removals, member)
    if bytes >= bounds.BYTES then
      return true
    end
  end
  return #held == 250
end

return keyed_removal
