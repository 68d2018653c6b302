-- Puts a message of an import or a move in the part that it was in, and at the end of its key.
-- A failed or quarantined one blocks its key here if it had a `ticket` there.
local delayed = require("lib.delayed")
local key_of = require("lib.key_of")
local order = require("lib.order")
local parked = require("lib.parked")
local pending = require("lib.pending")
local queue = require("lib.queue")
local tickets = require("lib.tickets")

return function(part, message)
  local text, due = message.envelope, tonumber(message.due) or 0
  if part == "failed" or part == "quarantine" then
    local key = queue.orders and message.ticket and key_of(text)
    message.ticket, message.is_parked = key and tickets.draw(key, message.id, 0) or nil, nil
    if key then
      order.park(part, message)
    end
    parked.add(queue.keys[part], message)
  elseif queue.orders and order.join(text, message.id, due, message.front) then
    return
  elseif part == "delayed" or due > 0 then
    delayed.add(text, due, message.front)
  else
    pending.push({ text })
  end
end
