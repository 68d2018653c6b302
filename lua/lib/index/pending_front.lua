-- Reads the front of the pending list, to learn whether the index accounts for the rest of it.
--
-- It reads up to the first message that qctl has pushed to the back. If as many entries are behind
-- that message as its number says, no other client has put an entry there.
local bounds = require("lib.util.bounds")
local envelope = require("lib.format.envelope")
local lists = require("lib.util.lists")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

local pending_front = {}
local window

local MOST_BYTES = 1024 * 1024

-- The result has the entries that were read, `by_id`. `first_number` and `first_depth` are those of
-- that first message. With `has_all`, the whole list was read. With `is_complete`, every entry was
-- either read or is indexed. A script reads the window once, unless it calls `forget`.
function pending_front.read()
  if window then
    return window
  end
  local length, bytes = redis.call("LLEN", queue.keys.pending), 0
  window = { by_id = {}, has_all = length == 0, is_complete = length == 0 }
  for depth = 0, math.min(length, bounds.COUNT) - 1 do
    local text = lists.entry(queue.keys.pending, depth, length)
    local id = envelope.read(text)
    if id then
      window.by_id[id] = window.by_id[id] or {}
      table.insert(window.by_id[id], { envelope = text, handle = depth })
    end
    local number = not window.first_number and pending_numbers.number_of(id)
    if number and not pending_numbers.is_front(number) then
      window.first_number, window.first_depth = number, depth
      window.is_complete = pending_numbers.behind(number) == length - 1 - depth
    end
    window.has_all, bytes = depth == length - 1, bytes + #text
    window.is_complete = window.is_complete or window.has_all
    -- A short list is read to its end, which spares the caller a scan.
    local is_futile = window.first_number and length > bounds.COUNT
    if window.is_complete or is_futile or bytes >= MOST_BYTES then
      break
    end
  end
  return window
end

-- This script has overwritten an entry.
function pending_front.replace(id, old, new)
  for _, entry in ipairs(window and window.by_id[id] or {}) do
    entry.envelope = entry.envelope == old and new or entry.envelope
  end
end

function pending_front.forget()
  window = nil
end

-- Whether consumers have got past the message with this id and number, which was not among the
-- entries that were read. Unless qctl has claimed that message, another client has taken it.
function pending_front.is_past(id, number)
  local read = pending_front.read()
  return not read.by_id[id]
    and (read.has_all or read.first_number ~= nil and number < read.first_number)
end

return pending_front
