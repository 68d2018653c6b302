-- Moves jobs of PHP workers back to pending, or purges them, where all their keys share a slot.
--
-- KEYS   the queue's; utopia-seen; the source list; the processing counter; then for each job its
--        jobs, claims (heartbeat) and owners keys, and its coalescing marker or owners again
-- ARGV   the source ("processing", "failed", "dead", or "" for none), the depth and the length of
--        the stretch to look in, front (0|1), the operator, then the steps (see place.lua)
-- Reply  for each step its outcome, or "live", or "raced" if it changed since it was read
-- Cost   O(steps + stretch), which the caller bounds, and one pass to the stretch
-- Repeat safe
local lists = require("lib.util.lists")
local move_steps = require("foreign.utopia.lib.move_steps")
local queue = require("lib.queue")
local php_lists = require("foreign.utopia.lib.php_lists")

local seen, list, counter = unpack(KEYS, queue.PARTS + 1, queue.PARTS + 3)
local source, depth, length, front = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4] == "1"
local steps = move_steps.steps(6)

queue.open("pending", "quarantine")
queue.expect(seen, "hash")
queue.expect(list, "list")

local find = source ~= "" and php_lists.finder(list, depth, length)

local function is_unchanged(job, digest)
  local body = redis.pcall("GET", job)
  return type(body) ~= "table" and (body and redis.sha1hex(body) or "") == digest
end

queue.run_even_if_full()
local outcomes, depths = {}, {}
for i, step in ipairs(steps) do
  local job, heartbeat, owner, marker = unpack(KEYS, queue.PARTS + 4 * i, queue.PARTS + 4 * i + 3)
  local found = find and find(step.pid)
  if redis.call("EXISTS", heartbeat) == 1 then
    outcomes[i] = "live"
  elseif (find and not found) or not is_unchanged(job, step.digest) then
    outcomes[i] = "raced"
  else
    move_steps.put(step, front)
    redis.call("DEL", job, owner)
    if marker ~= owner then
      php_lists.pass_marker(marker, step.pid, step.outcome == "requeued" and step.id or nil)
    end
    redis.call("HDEL", seen, step.pid)
    outcomes[i], depths[#depths + 1] = step.outcome, found or nil
  end
end
lists.remove(list, depths)
move_steps.record(ARGV[5])
if source == "processing" then
  php_lists.count(counter, -#depths)
end
return outcomes
