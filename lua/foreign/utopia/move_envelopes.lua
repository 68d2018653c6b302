-- Takes envelopes out of a reservation that has run out, or out of poison, where all keys share a
-- slot. Those that are requeued go to the front of pending.
--
-- KEYS   the queue's; the list; the sorted set of reservations
-- ARGV   the depth and the length of the stretch to look in, the operator, steps (see place.lua)
-- Reply  for each step its outcome, or "live", or "raced" if it is no longer there
-- Cost   O(steps + stretch), which the caller bounds, and one pass to the stretch
-- Repeat safe
local clock = require("lib.util.clock")
local lists = require("lib.util.lists")
local move_steps = require("foreign.utopia.lib.move_steps")
local queue = require("lib.queue")
local php_lists = require("foreign.utopia.lib.php_lists")

local list, reservations = unpack(KEYS, queue.PARTS + 1)
local depth, length, operator, steps = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], move_steps.steps(4)

queue.open("pending")
queue.expect(list, "list")
queue.expect(reservations, "zset")

local deadline = tonumber(redis.call("ZSCORE", reservations, list))
local is_live = deadline and deadline > tonumber(clock.seconds)
local find = php_lists.finder(list, depth, length)

queue.run_even_if_full()
local outcomes, depths = {}, {}
for i, step in ipairs(steps) do
  local found = not is_live and find(step.envelope)
  outcomes[i] = is_live and "live" or found and step.outcome or "raced"
  if found then
    move_steps.put(step, true)
    depths[#depths + 1] = found
  end
end
lists.remove(list, depths)
move_steps.record(operator)
if deadline and not is_live and redis.call("LLEN", list) == 0 then
  redis.call("ZREM", reservations, list)
end
return outcomes
