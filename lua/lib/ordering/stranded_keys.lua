-- Keys whose head has left by another client's hand, as that of a PHP worker.
local bounds = require("lib.util.bounds")
local write_journal = require("lib.history.write_journal")
local ordering = require("lib.ordering.ordering")
local queue = require("lib.queue")
local repair = require("lib.maintenance.repair")
local order_entries = require("lib.ordering.order_entries")

local stranded_keys = {}

-- These heads were found nowhere. Returns how many it handled, and how many keys it freed.
function stranded_keys.free(heads)
  if repair.total() > 0 then -- until then, it cannot tell which message is first
    return #heads, 0
  end
  local handled, freed, bytes, gone = 0, 0, 0, {}
  while handled < #heads and bytes < bounds.BYTES do
    handled = handled + 1
    local head = heads[handled]
    if order_entries.first(order_entries.key(head))[1] == head and not order_entries.block(head) then
      local started = ordering.start(head) -- it is a follower if the ticket before it was lost
      if started == 0 then
        gone[#gone + 1], started = { id = order_entries.id(head) }, ordering.drop(head)
      end
      freed, bytes = freed + 1, bytes + started
    end
  end
  if #gone > 0 then
    write_journal("stranded", gone, "it has left by another client's hand, and its key goes on")
  end
  return handled, freed
end

-- A sweep's share. With nothing left to run, every head is stranded, and none needs a search.
-- Returns how many keys it freed.
function stranded_keys.sweep()
  if order_entries.live() > 0 or order_entries.stranded() == 0 then
    return 0
  end
  local meta = queue.keys.meta
  local heads, after = order_entries.heads(redis.call("HGET", meta, "tickets_cursor") or "", 300)
  redis.call("HSET", meta, "tickets_cursor", after or "")
  return select(2, stranded_keys.free(heads))
end

return stranded_keys
