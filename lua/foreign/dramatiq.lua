-- Puts the messages of dead Dramatiq workers back in their queue, as Dramatiq's own maintenance
-- does. Or moves dead letters back to their queue.
--
-- Used by  `qctl rescue`, for Dramatiq.
-- KEYS     1     the sorted set of heartbeats
--          2, 3  the sorted set and the hash of the queue's dead letters
--          4...  three for each message: the list and the hash that it belongs in, and its worker's
--                set of acks
-- ARGV     1     whether the messages are dead letters (1) or were fetched (0)
--          2     the age in ms at which a heartbeat shows that its worker is dead
--          3...  two values for each message: its id, and its worker's id
-- Reply    An outcome for each message:
--          "requeued"  the message is back in its queue
--          "missing"   the message is gone, so its id was only removed
--          "live"      its worker has sent a heartbeat
--          "raced"     the message was settled or moved since the caller read it
-- Cost     O(messages), which the caller bounds.
-- Repeat   Safe.
local clock = require("lib.util.clock")
local guard = require("foreign.lib.guard")

local heartbeats, dead_ids, dead_messages = unpack(KEYS, 1, 3)
local are_dead_letters = ARGV[1] == "1"
local timeout_ms = tonumber(ARGV[2])
local NOTHING = guard.NOTHING
local FIRST_MESSAGE = 4

guard.check_types("zset", heartbeats, dead_ids)
guard.check_types("hash", dead_messages)
for i = FIRST_MESSAGE, #KEYS, 3 do
  guard.check_types("list", KEYS[i])
  guard.check_types("hash", KEYS[i + 1])
  guard.check_types("set", KEYS[i + 2])
end

local function requeue_dead_letter(id, queue, messages)
  if not redis.call("ZSCORE", dead_ids, id) then
    return "raced"
  end
  local message = redis.call("HGET", dead_messages, id)
  if message then
    redis.call("HSET", messages, id, message)
    redis.call("RPUSH", queue, id)
  end
  redis.call("ZREM", dead_ids, id)
  redis.call("HDEL", dead_messages, id)
  return message and "requeued" or "missing"
end

local function requeue_fetched(id, worker, queue, messages, acks)
  local heartbeat_ms = tonumber(redis.call("ZSCORE", heartbeats, worker)) or 0
  if redis.call("SISMEMBER", acks, id) == 0 then
    return "raced"
  elseif heartbeat_ms + timeout_ms > clock.ms then
    return "live"
  end
  local exists = redis.call("HEXISTS", messages, id) == 1
  if exists then
    redis.call("RPUSH", queue, id)
  end
  redis.call("SREM", acks, id)
  return exists and "requeued" or "missing"
end

guard.run_no_ops({ "ZREM", dead_ids, NOTHING }, { "HDEL", dead_messages, NOTHING },
  { "SREM", KEYS[FIRST_MESSAGE + 2], NOTHING })
local outcomes = {}
for i = FIRST_MESSAGE, #KEYS, 3 do
  local id, worker = unpack(ARGV, 2 * #outcomes + 3, 2 * #outcomes + 4)
  local queue, messages, acks = unpack(KEYS, i, i + 2)
  outcomes[#outcomes + 1] = are_dead_letters and requeue_dead_letter(id, queue, messages)
    or requeue_fetched(id, worker, queue, messages, acks)
end
return outcomes
