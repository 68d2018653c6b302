-- Publishes the messages of a schedule, and reads their states.
--
-- The index record of such a message has the tag "@", which exempts it from the queue's id
-- retention. The schedule keeps the records of its latest messages, and deletes the others itself.
local clock = require("lib.util.clock")
local deduplicate = require("lib.produce.deduplicate")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local tick_messages = {}

local KEPT_IDS = 10
local STUCK_AFTER_MS = 3600000
local IS_UNFINISHED = { pending = true, delayed = true, claimed = true }

-- Deletes the id's record. A live message still needs its record, so that record only loses its
-- first line. The index then deletes the record when the message ends.
function tick_messages.forget(id)
  local record_text = redis.call("HGET", redis_keys.ids, id)
  if id_retention.is_tick(record_text) then
    if id_retention.has_location(record_text) then
      index.set_first_line(id, record_text, "")
    else
      redis.call("HDEL", redis_keys.ids, id)
    end
  end
end

-- Returns the state of the schedule's latest message, or nil if it has had none. Also returns the
-- id of a recent message that is pending, delayed or claimed, or nil.
function tick_messages.read_states(schedule)
  local state, unfinished_id
  for _, id in ipairs(schedule.recent_ids) do
    state = deduplicate.state_of(id, redis.call("HGET", redis_keys.ids, id))
    unfinished_id = IS_UNFINISHED[state] and id or unfinished_id
  end
  return state, unfinished_id
end

-- Call this when the unfinished message `id` has made its schedule skip a tick. Such a schedule is
-- never overdue. So if the message is old, this stores its id for the health checks.
function tick_messages.report_if_stuck(id)
  local published_ms = id_retention.published_ms(redis.call("HGET", redis_keys.ids, id)) or 0
  if clock.ms - published_ms > STUCK_AFTER_MS then
    redis.call("HSET", redis_keys.meta, "stuck_tick", id)
  end
end

-- Returns the id that `report_if_stuck` has stored, if that message is still unfinished.
function tick_messages.read_stuck()
  local id = redis.call("HGET", redis_keys.meta, "stuck_tick")
  local record_text = id and redis.call("HGET", redis_keys.ids, id)
  -- The record loses its tag when the schedule is removed, or has published enough newer messages.
  local has_tag = id_retention.is_tick(record_text)
  return has_tag and IS_UNFINISHED[deduplicate.state_of(id, record_text)] and id or nil
end

-- Publishes a message for each of the `ids`, with the payload `members`. The caller saves the
-- schedule. Returns the ids that were not published, because the queue has them already.
function tick_messages.publish(schedule, members, ids, name_json)
  local publish = require("lib.produce.publish")
  local values = {}
  for i, id in ipairs(ids) do
    values[3 * i - 2], values[3 * i - 1], values[3 * i] = id, "tick", members
  end
  local not_enqueued = publish.chunk(name_json, values, 1, { due = 0, tag = "@" })[3]
  local taken_ids = {}
  for i = 1, #not_enqueued, 3 do
    taken_ids[#taken_ids + 1] = ids[not_enqueued[i] + 1]
  end
  for _, id in ipairs(ids) do
    table.insert(schedule.recent_ids, id)
    if #schedule.recent_ids > KEPT_IDS then
      tick_messages.forget(table.remove(schedule.recent_ids, 1))
    end
  end
  return taken_ids
end

return tick_messages
