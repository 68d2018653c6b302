-- Tells whether the index accounts for every message of a queue. Changes nothing.
--
-- KEYS   the queue's
-- Reply  whether the queue has format 3 or is new (0|1); whether every pending entry is known to be
--        indexed (0|1); by how much the index's count of pending messages exceeds the list's
-- Cost   bounded
local pending_front = require("lib.index.pending_front")
local index = require("lib.index.index")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

queue.open("pending")

local window = pending_front.read()
local surplus = pending_numbers.counter(index.LISTED) - redis.call("LLEN", queue.keys.pending)
-- With very many pushes to the front, the window ends before the message that would prove it.
local is_indexed = window.is_complete and surplus >= 0 or not window.first_number and surplus == 0
for id, entries in pairs(window.by_id) do
  is_indexed = is_indexed and #entries == 1 and pending_numbers.number_of(id) ~= nil
end
local is_current = (queue.is_stamped or queue.FORMAT) == queue.FORMAT
return { is_current and 1 or 0, is_indexed and 1 or 0, surplus }
