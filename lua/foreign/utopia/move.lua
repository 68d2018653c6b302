-- Requeues, quarantines or purges jobs of PHP workers. All the Redis keys must be in one cluster
-- slot; otherwise the caller uses copy.lua.
--
-- Used by  `qctl utopia` and `qctl rescue`.
-- KEYS     The queue's Redis keys (see lib/queue.lua), then:
--          +1     `utopia-seen`
--          +2     the source list
--          +3     the counter of jobs in processing
--          +4...  four for each job: its `jobs`, `claims` (its heartbeat) and `owners` keys, and
--                 its coalescing marker (`owners` again if it has none)
-- ARGV     1     the source list: "processing", "failed", "dead", or "" for jobs that are in no
--                list
--          2, 3  the first depth and the length of the range of that list to search
--          4     whether the jobs go to the front (0|1)
--          5     the operator
--          6...  the steps (see foreign/utopia/lib/move_steps.lua)
-- Reply    For each step its outcome, or "live" if the job has a heartbeat, or "raced" if the job
--          has changed since the caller read it.
-- Cost     O(steps + range), which the caller bounds. Redis also walks to the range.
-- Repeat   Safe.
local lists = require("lib.util.lists")
local move_steps = require("foreign.utopia.lib.move_steps")
local php_lists = require("foreign.utopia.lib.php_lists")
local queue = require("lib.queue")

local seen, list, counter = unpack(KEYS, queue.KEY_COUNT + 1, queue.KEY_COUNT + 3)
local source = ARGV[1]
local depth = tonumber(ARGV[2])
local length = tonumber(ARGV[3])
local to_front = ARGV[4] == "1"
local operator = ARGV[5]
local steps = move_steps.parse(6)

queue.open("pending", "quarantine")
queue.check_key_type(seen, "hash")
queue.check_key_type(list, "list")

local find = source ~= "" and php_lists.make_finder(list, depth, length)

-- Whether the job's body still has this SHA-1. The digest "" stands for no body.
local function is_unchanged(job, digest)
  local body = redis.pcall("GET", job)
  return type(body) ~= "table" and (body and redis.sha1hex(body) or "") == digest
end

queue.run_even_if_full()
local outcomes, removed_depths = {}, {}
for i, step in ipairs(steps) do
  local first_key = queue.KEY_COUNT + 4 * i
  local job, heartbeat, owner, marker = unpack(KEYS, first_key, first_key + 3)
  local found_depth = find and find(step.pid)
  if redis.call("EXISTS", heartbeat) == 1 then
    outcomes[i] = "live"
  elseif (find and not found_depth) or not is_unchanged(job, step.digest) then
    outcomes[i] = "raced"
  else
    move_steps.apply(step, to_front)
    redis.call("DEL", job, owner)
    if marker ~= owner then
      php_lists.transfer_marker(marker, step.pid, step.outcome == "requeued" and step.id or nil)
    end
    redis.call("HDEL", seen, step.pid)
    outcomes[i] = step.outcome
    removed_depths[#removed_depths + 1] = found_depth or nil
  end
end
lists.remove(list, removed_depths)
move_steps.record_events(operator)
if source == "processing" then
  php_lists.add_to_counter(counter, -#removed_depths)
end
return outcomes
