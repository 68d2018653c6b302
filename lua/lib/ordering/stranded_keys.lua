-- Frees stranded ordering keys. An ordering key is stranded when another client, such as a PHP
-- worker, has taken its head (its first message). qctl never sees that message end, so the
-- successors would wait for ever.
local bounds = require("lib.util.bounds")
local order_entries = require("lib.ordering.order_entries")
local ordering = require("lib.ordering.ordering")
local queue = require("lib.queue")
local repair = require("lib.maintenance.repair")
local write_journal = require("lib.history.write_journal")

local stranded_keys = {}

-- `head_entries` are the order entries of heads that the caller could not find in the queue.
-- Returns how many entries were handled, and how many ordering keys were freed.
function stranded_keys.free(head_entries)
  -- While repairs are outstanding, the first entry of an ordering key may not be its real head.
  if repair.count_problems() > 0 then
    return #head_entries, 0
  end
  local handled = 0
  local freed = 0
  local bytes = 0
  local taken = {}
  while handled < #head_entries and bytes < bounds.BYTES do
    handled = handled + 1
    local head = head_entries[handled]
    local ordering_key = order_entries.ordering_key_of(head)
    local is_still_first = order_entries.first_entries(ordering_key)[1] == head
    if is_still_first and not order_entries.blocked_score(head) then
      -- If the order entry before this one was lost, the message is still stored as a successor.
      local successor_bytes = ordering.start_successor(head)
      if successor_bytes == 0 then
        taken[#taken + 1] = { id = order_entries.id_of(head) }
        successor_bytes = ordering.remove_entry(head)
      end
      freed = freed + 1
      bytes = bytes + successor_bytes
    end
  end
  if #taken > 0 then
    write_journal("stranded", taken, "another client took the message; its key is freed")
  end
  return handled, freed
end

-- Frees some stranded keys, but only if no message is pending, delayed or claimed. Every head is
-- then stranded, so no search is needed. Returns how many ordering keys were freed.
function stranded_keys.free_if_idle()
  if order_entries.count_live_messages() > 0 or order_entries.count_stranded() == 0 then
    return 0
  end
  local meta = queue.redis_keys.meta
  local cursor = redis.call("HGET", meta, "tickets_cursor") or ""
  local head_entries, after = order_entries.list_heads(cursor, 300)
  redis.call("HSET", meta, "tickets_cursor", after or "")
  local _, freed = stranded_keys.free(head_entries)
  return freed
end

return stranded_keys
