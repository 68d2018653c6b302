-- Pushes messages to the pending list, and wakes the consumers that are waiting for messages.
--
-- The list `wake` has at most one token. A waiting consumer blocks on moving that token to
-- the list `woken`. So one token wakes one consumer, and no envelope is sent to a client that does
-- not claim it. Both lists are only hints. A list of the wrong type causes no error, since waiting
-- consumers also poll.
--
-- The token is empty, except that schedule.lua pushes the token "schedule".
local bounds = require("lib.util.bounds")
local index = require("lib.index.index")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local pending = {}
local has_woken = false

-- Wakes one waiting consumer. Only the first call in a script has an effect.
function pending.wake()
  if not has_woken and redis.call("TYPE", redis_keys.wake).ok == "none" then
    redis.call("LPUSH", redis_keys.wake, "")
  end
  has_woken = true
end

-- Pushes the messages, and updates the index. Each message has an `envelope`, and the fields that
-- `index.move_messages` needs. Of several messages that are pushed to the front, the last is
-- claimed first. Leaves the list's new length in `pending.length`.
function pending.push(messages, to_front)
  if #messages > 0 then
    local envelopes = {}
    local numbers = index.allocate_numbers(#messages, to_front)
    for i, message in ipairs(messages) do
      envelopes[i] = message.envelope
    end
    pending.length = bounds.call_chunked(to_front and "RPUSH" or "LPUSH", redis_keys.pending,
      envelopes)
    index.move_messages(messages, "pending", numbers)
    pending.wake()
  end
end

-- Call this at the end of a claim script. It clears `woken`, and wakes the next consumer if the
-- claim has left messages pending.
function pending.wake_next_consumer(may_have_left_messages)
  if may_have_left_messages and redis.call("TYPE", redis_keys.wake).ok ~= "none" then
    return -- the token is still there, so no consumer is waiting
  end
  redis.pcall("LTRIM", redis_keys.woken, "1", "0")
  if may_have_left_messages and redis.call("LLEN", redis_keys.pending) > 0 then
    pending.wake()
  end
end

return pending
