-- What the removal of messages means for their keys.
local bounds = require("lib.bounds")
local clock = require("lib.clock")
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
    local ahead = is_move and ticket and tickets.last(tickets.key(ticket), ticket)
    message.ticket = ticket
    message.stays = ahead and not (leaving[ahead] or tickets.is_held(ahead)) or nil
    if ticket and not message.stays then
      leaving[ticket] = true
    end
  end
end

-- With `holds` the caller has yet to come to the followers, so none of them starts. Returns the
-- tickets that hold a key until the caller frees it.
function leave.run(messages, holds)
  local held, bytes = {}, 0
  for _, message in ipairs(messages) do
    local ticket = message.ticket
    if ticket and not order.hold_while_running(ticket, message) then
      local first, second = unpack(tickets.first(tickets.key(ticket), "2"))
      if first == ticket and second and (holds or bytes >= bounds.BYTES) then
        redis.call("ZADD", queue.keys.blocked, clock.digits(clock.ms + HOLD_MS), ticket)
        held[#held + 1] = ticket
      else
        bytes = bytes + order.drop(ticket)
      end
    end
  end
  return held
end

return leave
