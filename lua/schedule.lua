-- Sets, pauses, resumes, removes or runs a schedule (see lib/schedules/schedules.lua).
--
-- Used by  `qctl schedule`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the action: "set", "pause", "resume", "remove" or "run"
--          2  the schedule's name
--          3  the operator
--          4  a JSON object with:
--               revision, next_tick  as the caller read them, if the schedule exists
--               next_id              the id of that next tick
--               changes              the fields to store in the record
--               description          for the journal
--               id, avoids_overlap,  for "run": the message's id, whether an unfinished message
--               name_json            prevents the run, and the queue's name as a JSON string
--          5  for "set", the payload, as the JSON members of an envelope
-- Reply    1  "ok"; "changed" if the schedule is not as the caller read it; "missing"; or
--             "unfinished" if a message prevents the run
--          2  for "unfinished", that message's id
-- Cost     O(1).
-- Repeat   Safe. A repeat of "run" publishes nothing, because its id is the same.
local clock = require("lib.util.clock")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local schedules = require("lib.schedules.schedules")
local tick_messages = require("lib.schedules.tick_messages")
local write_journal = require("lib.history.write_journal")

local redis_keys = queue.redis_keys
local action, name, operator = unpack(ARGV, 1, 3)
local request = cjson.decode(ARGV[4])
local new_members = ARGV[5]

queue.open("pending", "claims", "delayed", "waiting", "failed", "quarantine")
schedules.check_types()
policy.read() -- refuses a damaged setting before the first write
local schedule = schedules.read(name)

if action == "run" then
  local members = schedule and redis.call("HGET", redis_keys.schedules, "payload:" .. name)
  local _, unfinished_id = tick_messages.read_states(schedule or { recent_ids = {} })
  if not members then
    return { "missing" }
  elseif unfinished_id and request.avoids_overlap then
    return { "unfinished", unfinished_id }
  end
  queue.refuse_if_full()
  if #tick_messages.publish(schedule, members, { request.id }, request.name_json) > 0 then
    return { "changed" } -- another run in the same millisecond has taken the id
  end
  schedules.save(name, schedule)
  write_journal("schedule", { { id = request.id } }, request.description, operator)
  return { "ok" }
end

-- A caller that cannot parse the record sends no revision. It may then set or remove the schedule.
if not (schedules.is_unchanged(schedule, request) or request.is_damaged) then
  return { "changed" }
end
if action == "set" then
  queue.refuse_if_full()
else
  queue.run_even_if_full()
end

-- A "set" starts from now, so it also drops a tick that is only waiting for its jitter.
local was_due = request.next_id and not schedule.paused
  and 1000 * schedule.next_tick + (action == "set" and 0 or schedule.offset_ms) <= clock.ms
local keeps_tick = action == "set" and request.changes.next_tick == request.next_tick
if was_due and not keeps_tick then
  write_journal("skipped", { { id = request.next_id } }, "the schedule was changed before this "
    .. "tick was fired. Any later tick up to now is skipped too", operator)
  schedule.skipped_tick = schedule.next_tick
end

if action == "remove" then
  for _, id in ipairs(schedule and schedule.recent_ids or {}) do
    tick_messages.forget(id)
  end
  if not schedules.delete(name) then
    return { "missing" }
  end
else
  schedule = not request.is_damaged and schedule
    or { paused = false, last_tick = 0, skipped_tick = 0, recent_ids = {} }
  for field, value in pairs(request.changes) do
    schedule[field] = value
  end
  schedule.revision = clock.micros_text
  schedules.save(name, schedule, new_members)
  -- This token makes an idle worker read the new due time (see lib/states/pending.lua).
  if not schedule.paused and redis.call("TYPE", redis_keys.wake).ok == "none" then
    redis.call("LPUSH", redis_keys.wake, "schedule")
  end
end
write_journal("schedule", {}, request.description, operator)
return { "ok" }
