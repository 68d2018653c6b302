-- Reads the front of the pending list, to find out whether the index accounts for the rest of the
-- list.
--
-- The entries that are read are called the window. The window reaches at least to the first message
-- that qctl has pushed to the back, if the bounds allow. That message's number says how many
-- entries should be behind it. If the list agrees, no other client has pushed an entry there.
local bounds = require("lib.util.bounds")
local envelope = require("lib.format.envelope")
local lists = require("lib.util.lists")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

local pending_front = {}
local window -- cached for the rest of the script

local MAX_WINDOW_BYTES = 1024 * 1024

-- Returns the window, a table with:
--   by_id             for each id, its entries: each an `envelope` and a `handle` (its depth)
--   first_number      the number of the first message that qctl has pushed to the back, or nil
--   first_depth       the depth of that message
--   has_whole_list    whether the whole list was read
--   is_accounted_for  whether every entry of the list was either read or is indexed
function pending_front.read()
  if window then
    return window
  end
  local length = redis.call("LLEN", queue.redis_keys.pending)
  local bytes = 0
  window = { by_id = {}, has_whole_list = length == 0, is_accounted_for = length == 0 }
  for depth = 0, math.min(length, bounds.COUNT) - 1 do
    local envelope_text = lists.entry_at(queue.redis_keys.pending, depth, length)
    local id = envelope.read(envelope_text)
    if id then
      window.by_id[id] = window.by_id[id] or {}
      table.insert(window.by_id[id], { envelope = envelope_text, handle = depth })
    end
    local number = not window.first_number and pending_numbers.number_of(id)
    if number and not pending_numbers.is_front(number) then
      window.first_number, window.first_depth = number, depth
      window.is_accounted_for = pending_numbers.count_behind(number) == length - 1 - depth
    end
    window.has_whole_list = depth == length - 1
    bytes = bytes + #envelope_text
    window.is_accounted_for = window.is_accounted_for or window.has_whole_list
    -- A short list is read to its end, which saves the caller a scan.
    local cannot_reach_end = window.first_number and length > bounds.COUNT
    if window.is_accounted_for or cannot_reach_end or bytes >= MAX_WINDOW_BYTES then
      break
    end
  end
  return window
end

-- Call this after overwriting an entry of the list. `old` and `new` are the envelopes.
function pending_front.update_cache(id, old, new)
  for _, entry in ipairs(window and window.by_id[id] or {}) do
    entry.envelope = entry.envelope == old and new or entry.envelope
  end
end

function pending_front.clear_cache()
  window = nil
end

-- Whether the message with this id and number has left the list: it is not in the window, and the
-- window extends past its position. Unless qctl has claimed the message, another client has taken
-- it.
function pending_front.was_consumed(id, number)
  local front = pending_front.read()
  return not front.by_id[id]
    and (front.has_whole_list or front.first_number ~= nil and number < front.first_number)
end

return pending_front
