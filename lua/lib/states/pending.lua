-- The way into the pending list, and the waking of those who wait for it.
--
-- The list `wake` holds at most one empty token. A waiter blocks on moving it to `woken`, so one
-- token wakes one waiter, and no envelope goes to a client that does not claim it. Both lists are
-- mere hints: one of the wrong type stops nothing, since waiters also poll.
local bounds = require("lib.util.bounds")
local index = require("lib.index.index")
local queue = require("lib.queue")

local keys = queue.keys
local pending = {}
local has_woken = false

function pending.wake()
  if not has_woken and redis.call("TYPE", keys.wake).ok == "none" then
    redis.call("LPUSH", keys.wake, "")
  end
  has_woken = true
end

-- The messages are as lib/index/index.lua takes them, each with its `envelope`. Of several for the front,
-- the last comes out first. Leaves the list's new length in `pending.length`.
function pending.push(messages, front)
  if #messages > 0 then
    local envelopes, numbers = {}, index.draw_numbers(#messages, front)
    for i, message in ipairs(messages) do
      envelopes[i] = message.envelope
    end
    pending.length = bounds.call(front and "RPUSH" or "LPUSH", keys.pending, envelopes)
    index.put(messages, "pending", numbers)
    pending.wake()
  end
end

-- Ends a claim. What it has left is for the next waiter.
function pending.pass_on(may_have_left_some)
  if may_have_left_some and redis.call("TYPE", keys.wake).ok ~= "none" then
    return -- nobody has been waiting
  end
  redis.pcall("LTRIM", keys.woken, "1", "0")
  if may_have_left_some and redis.call("LLEN", keys.pending) > 0 then
    pending.wake()
  end
end

return pending
