-- Publishes or skips the due ticks of some schedules, and advances each schedule to its next tick.
-- lib/schedules/schedules.lua explains why no tick is handled twice.
--
-- Used by  Every worker, and `qctl drain`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the queue's name, as a JSON string
--          2...  for each schedule, a `Plan` of qctl/ops/fire.py as JSON
-- Reply    For each schedule, a pair: how many ticks were published, and how many were skipped.
--          Both are 0 if the schedule has changed since the caller read it. The reply is nil for a
--          schedule that has lost its payload.
-- Cost     O(ticks), which the caller bounds by count and bytes.
-- Repeat   Safe. A repeat finds the schedules changed.
local clock = require("lib.util.clock")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local schedules = require("lib.schedules.schedules")
local tick_messages = require("lib.schedules.tick_messages")
local write_journal = require("lib.history.write_journal")

local name_json = ARGV[1]

queue.open("pending", "claims", "delayed", "waiting", "failed", "quarantine")
schedules.check_types()
policy.read() -- refuses a damaged setting before the first write

-- Returns the number of ids.
local function record_skipped(ids, reason)
  local messages = {}
  for i, id in ipairs(ids) do
    messages[i] = { id = id }
  end
  if #messages > 0 then
    write_journal("skipped", messages, reason)
  end
  return #messages
end

local function fire(plan)
  local schedule = schedules.read(plan.name)
  local is_due = schedule and 1000 * plan.last_tick + schedule.offset_ms <= clock.ms
  if not (is_due and schedules.is_unchanged(schedule, plan)) then
    return { 0, 0 }
  end
  local members = redis.call("HGET", queue.redis_keys.schedules, "payload:" .. plan.name)
  if not members then
    return false
  end

  local published, skipped = 0, 0
  for _, missed in ipairs(plan.missed) do
    skipped = skipped + record_skipped(missed.ids, missed.reason)
  end
  schedule.skipped_tick = math.max(schedule.skipped_tick, plan.missed_tick)
  local unfinished_id = plan.avoids_overlap and select(2, tick_messages.read_states(schedule))
  if unfinished_id then
    skipped = skipped + record_skipped(plan.ids, unfinished_id .. " has not finished")
    schedule.skipped_tick = plan.last_tick
    tick_messages.report_if_stuck(unfinished_id)
  elseif #plan.ids > 0 then
    local taken_ids = tick_messages.publish(schedule, members, plan.ids, name_json)
    published = #plan.ids - #taken_ids
    skipped = skipped + record_skipped(taken_ids, "the queue already has this id")
  end
  schedule.last_tick = math.max(schedule.last_tick, plan.last_tick)
  schedule.next_tick = plan.following_tick
  schedules.save(plan.name, schedule)
  return { published, skipped }
end

queue.refuse_if_full()
local results = {}
for i = 2, #ARGV do
  results[i - 1] = fire(cjson.decode(ARGV[i]))
end
return results
