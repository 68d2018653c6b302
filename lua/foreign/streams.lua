-- Acts on the pending entries of a Redis Streams consumer group, or on its consumers.
--
-- Used by  `qctl rescue`, for Redis Streams.
-- KEYS     1  the stream
-- ARGV     1     the group
--          2     the action: "handed" gives entries to another consumer, "acked" acks entries whose
--                bodies are gone, and "deleted" deletes consumers that have no pending entries
--          3     the consumer that gets the entries, for "handed"
--          4...  four values for each entry: its id, and its consumer, idle time and delivery count
--                as the caller has read them. For "deleted": a consumer's name, and three unused
--                values
-- Reply    For each entry or consumer, the action, or "raced" if it has changed since the caller
--          read it.
-- Cost     O(entries), which the caller bounds.
-- Repeat   Safe.
local guard = require("foreign.lib.guard")

local stream = KEYS[1]
local group = ARGV[1]
local action = ARGV[2]
local new_consumer = ARGV[3]

guard.check_types("stream", stream)

local function is_unchanged(id, consumer, idle, deliveries)
  -- The entry has the same four fields as this function has parameters.
  local entry = redis.call("XPENDING", stream, group, id, id, 1)[1]
  return entry and entry[2] == consumer and entry[3] >= tonumber(idle)
    and entry[4] == tonumber(deliveries)
end

-- From Redis 7 on, XCLAIM silently drops a pending entry whose body is gone, so check for the body
-- first.
local function has_body(id)
  return #redis.call("XRANGE", stream, id, id) > 0
end

-- Returns a true value if the action was carried out. For "deleted", `id` is the consumer's name.
local function apply_action(id, ...)
  if action == "deleted" then -- deleting a consumer would lose its pending entries for good
    return #redis.call("XPENDING", stream, group, "-", "+", 1, id) == 0
      and redis.call("XGROUP", "DELCONSUMER", stream, group, id)
  elseif not is_unchanged(id, ...) then
    return false
  elseif action == "acked" then
    return not has_body(id) and redis.call("XACK", stream, group, id)
  end
  return has_body(id) and redis.call("XCLAIM", stream, group, new_consumer, 0, id, "JUSTID")
end

local outcomes = {}
for i = 4, #ARGV, 4 do
  outcomes[#outcomes + 1] = apply_action(unpack(ARGV, i, i + 3)) and action or "raced"
end
return outcomes
