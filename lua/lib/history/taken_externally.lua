-- Ends the outcomes of tracked messages that another client, such as a PHP worker, has taken. qctl
-- never sees such a message end, so its outcome would stay open for ever.
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local taken_externally = {}

-- Whether no message is pending, claimed, delayed or waiting as a successor. Every outcome that is
-- still open then belongs to a message that another client has taken.
function taken_externally.is_queue_empty()
  local message_keys = {
    redis_keys.pending, redis_keys.claims, redis_keys.waiting, redis_keys.followers,
  }
  for _, redis_key in ipairs(message_keys) do
    if redis.call("TYPE", redis_key).ok ~= "none" then
      return false
    end
  end
  return true
end

-- If the queue is empty, marks up to `count` open outcomes as "gone". Returns whether another call
-- is likely to find more.
function taken_externally.close_outcomes(count)
  local ids = taken_externally.is_queue_empty()
    and redis.call("ZRANGEBYSCORE", redis_keys.ended, "+inf", "+inf", "LIMIT", 0, count) or {}
  for _, id in ipairs(ids) do
    if not outcomes.close(id, "open", "gone") then
      redis.call("ZREM", redis_keys.ended, id)
    end
  end
  return #ids == count
end

return taken_externally
