-- Hands pending entries of a group to a consumer, acks those whose bodies are gone, or deletes
-- consumers that hold nothing.
--
-- KEYS   the stream
-- ARGV   the group; "handed", "acked" or "deleted"; the consumer to hand to; then for each entry
--        its id, and as they were read its consumer, its idle time and its deliveries. For a
--        consumer, its name and three fillers
-- Reply  for each that same word, or "raced" if it has changed meanwhile
-- Cost   O(entries), which the caller bounds
-- Repeat safe
local guard = require("foreign.lib.guard")

local stream, group, outcome, heir = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

guard.expect("stream", stream)

local function is_unchanged(id, consumer, idle, deliveries)
  local entry = redis.call("XPENDING", stream, group, id, id, 1)[1]
  return entry and entry[2] == consumer and entry[3] >= tonumber(idle)
    and entry[4] == tonumber(deliveries)
end

-- From Redis 7 on, XCLAIM drops an entry without a body, and says nothing.
local function has_body(id)
  return #redis.call("XRANGE", stream, id, id) > 0
end

local function act(id, ...)
  if outcome == "deleted" then -- what it holds would go with it, for good
    return #redis.call("XPENDING", stream, group, "-", "+", 1, id) == 0
      and redis.call("XGROUP", "DELCONSUMER", stream, group, id)
  elseif not is_unchanged(id, ...) then
    return false
  elseif outcome == "acked" then
    return not has_body(id) and redis.call("XACK", stream, group, id)
  end
  return has_body(id) and redis.call("XCLAIM", stream, group, heir, 0, id, "JUSTID")
end

local outcomes = {}
for i = 4, #ARGV, 4 do
  outcomes[#outcomes + 1] = act(unpack(ARGV, i, i + 3)) and outcome or "raced"
end
return outcomes
