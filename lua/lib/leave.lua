-- What the removal of messages means for their keys.
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local holds = require("lib.holds")
local order = require("lib.order")
local queue = require("lib.queue")
local tickets = require("lib.tickets")

local leave = {}

local HOLD_MS = 300000 -- after which a sweep frees the keys of a removal that has died

-- Sets each message's `ticket`. In a move, one that would overtake another of its key `stays`.
function leave.prepare(messages, is_move)
  local leaving = {}
  for _, message in ipairs(messages) do
    local ticket = order.ticket_of(message)
    local ahead = is_move and ticket and tickets.ahead(ticket)
    message.ticket, message.stays = ticket, ahead and not leaving[ahead] or nil
    if ticket and not message.stays then
      leaving[ticket] = true
    end
  end
end

-- With `wants_more` the caller has yet to come to the followers, so none of them starts. Without,
-- it may still want another copy of an id. Returns the tickets that hold a key until it frees them.
function leave.run(messages, wants_more)
  local held, running, bytes = {}, {}, 0
  for _, message in ipairs(messages) do
    local ticket = message.ticket
    if ticket and holds.may_run(message) then
      running[#running + 1] = message
    elseif ticket then
      local first, second = unpack(tickets.first(tickets.key(ticket), "2"))
      if first == ticket and second
        and (wants_more or tickets.id(second) == message.id or bytes >= bounds.BYTES) then
        redis.call("ZADD", queue.keys.blocked, clock.digits(clock.ms + HOLD_MS), ticket)
        held[#held + 1] = ticket
      else
        bytes = bytes + order.drop(ticket)
      end
    end
  end
  holds.add(running)
  return held
end

return leave
