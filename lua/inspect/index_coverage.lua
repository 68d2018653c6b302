-- Tests whether the index accounts for every message of a queue. It changes nothing.
--
-- Used by  `qctl export` and `qctl import`, to know whether a walk can have missed a message.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     None.
-- Reply    1  whether the queue has the current format or is new (0|1)
--          2  whether every pending entry is known to be indexed (0|1)
--          3  the index's count of pending messages, minus the length of the list
-- Cost     Bounded.
-- Repeat   Safe.
local index = require("lib.index.index")
local pending_front = require("lib.index.pending_front")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

queue.open("pending")

local window = pending_front.read()
local surplus = pending_numbers.read_counter(index.PENDING_FIELD)
  - redis.call("LLEN", queue.redis_keys.pending)
-- After very many pushes to the front, the window ends before the first message that was pushed to
-- the back. Equal counts then have to do as evidence.
local is_indexed = window.is_accounted_for and surplus >= 0
  or not window.first_number and surplus == 0
for id, entries in pairs(window.by_id) do
  is_indexed = is_indexed and #entries == 1 and pending_numbers.number_of(id) ~= nil
end
local is_current = (queue.stored_version or queue.FORMAT) == queue.FORMAT
return { is_current and 1 or 0, is_indexed and 1 or 0, surplus }
