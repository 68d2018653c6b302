-- Moves messages that Celery's workers have taken back to the front of their queue, as kombu does.
-- kombu's own restore uses WATCH on the hash `unacked`. If this script moves a message first, that
-- WATCH aborts kombu's restore, so the message is not moved twice.
--
-- Used by  `qctl rescue`, for Celery.
-- KEYS     1     the hash `unacked`
--          2     the sorted set `unacked_index`
--          3-12  the queue's lists for the priorities 0 to 9
-- ARGV     Five values for each message:
--          1  its delivery tag
--          2  its score in `unacked_index`, as the caller has read it
--          3  the SHA-1 of its entry in `unacked`, as the caller has read it
--          4  its priority step, from 0 to 9
--          5  the message to push
-- Reply    An outcome for each message: "requeued", or "raced" if it was acked, restored or
--          delivered again since the caller read it.
-- Cost     O(messages), which the caller bounds.
-- Repeat   Safe.
local guard = require("foreign.lib.guard")

local FIRST_LIST = 3 -- the position in KEYS
local VALUES_PER_MESSAGE = 5

local unacked = KEYS[1]
local unacked_index = KEYS[2]

guard.check_types("hash", unacked)
guard.check_types("zset", unacked_index)
for i = 1, #ARGV, VALUES_PER_MESSAGE do
  local priority = ARGV[i + 3]
  guard.check_types("list", KEYS[FIRST_LIST + priority])
end

guard.run_no_ops({ "HDEL", unacked, guard.NOTHING }, { "ZREM", unacked_index, guard.NOTHING })
local outcomes = {}
for i = 1, #ARGV, VALUES_PER_MESSAGE do
  local tag, score, digest, priority, message = unpack(ARGV, i, i + VALUES_PER_MESSAGE - 1)
  local entry = redis.call("HGET", unacked, tag)
  local is_unchanged = entry and message ~= "" and redis.sha1hex(entry) == digest
    and tonumber(redis.call("ZSCORE", unacked_index, tag)) == tonumber(score)
  if is_unchanged then
    redis.call("RPUSH", KEYS[FIRST_LIST + priority], message)
    redis.call("HDEL", unacked, tag)
    redis.call("ZREM", unacked_index, tag)
  end
  outcomes[#outcomes + 1] = is_unchanged and "requeued" or "raced"
end
return outcomes
