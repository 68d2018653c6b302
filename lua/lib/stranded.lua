-- Keys whose head has left by another client's hand, as that of a PHP worker.
local bounds = require("lib.bounds")
local journal = require("lib.journal")
local order = require("lib.order")
local queue = require("lib.queue")
local repair = require("lib.repair")
local tickets = require("lib.tickets")

local stranded = {}

-- These heads were found nowhere. Returns how many it handled, and how many keys it freed.
function stranded.free(heads)
  if repair.total() > 0 then -- until then, it cannot tell which message is first
    return #heads, 0
  end
  local handled, freed, bytes, gone = 0, 0, 0, {}
  while handled < #heads and bytes < bounds.BYTES do
    handled = handled + 1
    local head = heads[handled]
    if tickets.first(tickets.key(head))[1] == head and not tickets.block(head) then
      local started = order.start(head) -- it is a follower if the ticket before it was lost
      if started == 0 then
        gone[#gone + 1], started = { id = tickets.id(head) }, order.drop(head)
      end
      freed, bytes = freed + 1, bytes + started
    end
  end
  if #gone > 0 then
    journal("stranded", gone, "it has left by another client's hand, and its key goes on")
  end
  return handled, freed
end

-- A sweep's share. With nothing left to run, every head is stranded, and none needs a search.
-- Returns how many keys it freed.
function stranded.sweep()
  if tickets.live() > 0 or tickets.stranded() == 0 then
    return 0
  end
  local meta = queue.keys.meta
  local heads, after = tickets.heads(redis.call("HGET", meta, "tickets_cursor") or "", 300)
  redis.call("HSET", meta, "tickets_cursor", after or "")
  return select(2, stranded.free(heads))
end

return stranded
