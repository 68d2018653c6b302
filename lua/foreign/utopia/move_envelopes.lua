-- Takes envelopes out of an expired reservation of a PHP worker, or out of the poison list.
-- Requeued envelopes go to the front of pending. All the Redis keys must be in one cluster slot.
--
-- Used by  `qctl utopia` and `qctl rescue`.
-- KEYS     The queue's Redis keys (see lib/queue.lua), then:
--          +1  the reservation's list, or the poison list
--          +2  the sorted set of reservations
-- ARGV     1, 2  the first depth and the length of the range of that list to search
--          3     the operator
--          4...  the steps (see foreign/utopia/lib/move_steps.lua)
-- Reply    For each step its outcome, or "live" if the reservation has not expired, or "raced" if
--          the envelope is no longer there.
-- Cost     O(steps + range), which the caller bounds. Redis also walks to the range.
-- Repeat   Safe.
local clock = require("lib.util.clock")
local lists = require("lib.util.lists")
local move_steps = require("foreign.utopia.lib.move_steps")
local php_lists = require("foreign.utopia.lib.php_lists")
local queue = require("lib.queue")

local list, reservations = unpack(KEYS, queue.KEY_COUNT + 1)
local depth = tonumber(ARGV[1])
local length = tonumber(ARGV[2])
local operator = ARGV[3]
local steps = move_steps.parse(4)

queue.open("pending")
queue.check_key_type(list, "list")
queue.check_key_type(reservations, "zset")

local deadline = tonumber(redis.call("ZSCORE", reservations, list))
local is_live = deadline and deadline > tonumber(clock.seconds_text)
local find = php_lists.make_finder(list, depth, length)

queue.run_even_if_full()
local outcomes, removed_depths = {}, {}
for i, step in ipairs(steps) do
  local found_depth = not is_live and find(step.envelope)
  outcomes[i] = is_live and "live" or found_depth and step.outcome or "raced"
  if found_depth then
    move_steps.apply(step, true)
    removed_depths[#removed_depths + 1] = found_depth
  end
end
lists.remove(list, removed_depths)
move_steps.record_events(operator)
if deadline and not is_live and redis.call("LLEN", list) == 0 then
  redis.call("ZREM", reservations, list)
end
return outcomes
