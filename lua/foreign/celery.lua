-- Moves messages that Celery's workers have taken to the front of their queue, as kombu does.
-- kombu's own restore watches the hash, so of the two only one moves a message.
--
-- KEYS   unacked; unacked_index; the queue's lists for the priorities 0 to 9
-- ARGV   for each message its tag, and as they were read its score and the SHA-1 of its entry; the
--        priority step; and what to push
-- Reply  for each "requeued", or "raced" if it was acked, restored or delivered again meanwhile
-- Cost   O(messages), which the caller bounds
-- Repeat safe
local guard = require("foreign.lib.guard")

local unacked, index = KEYS[1], KEYS[2]

guard.expect("hash", unacked)
guard.expect("zset", index)
for i = 1, #ARGV, 5 do
  guard.expect("list", KEYS[3 + ARGV[i + 3]])
end

guard.rehearse({ "HDEL", unacked, guard.NOTHING }, { "ZREM", index, guard.NOTHING })
local outcomes = {}
for i = 1, #ARGV, 5 do
  local tag, score, digest, step, message = unpack(ARGV, i, i + 4)
  local entry = redis.call("HGET", unacked, tag)
  local is_unchanged = entry and message ~= "" and redis.sha1hex(entry) == digest
    and tonumber(redis.call("ZSCORE", index, tag)) == tonumber(score)
  if is_unchanged then
    redis.call("RPUSH", KEYS[3 + step], message)
    redis.call("HDEL", unacked, tag)
    redis.call("ZREM", index, tag)
  end
  outcomes[#outcomes + 1] = is_unchanged and "requeued" or "raced"
end
return outcomes
