-- The way into the pending list, and the waking of those who wait for it.
--
-- The list `wake` holds at most one empty token. A waiter blocks on moving it to `woken`, so one
-- token wakes one waiter, and no envelope goes to a client that does not claim it. Both lists are
-- mere hints: one of the wrong type stops nothing, since waiters also poll.
local bounds = require("lib.bounds")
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

-- Of several envelopes for the front, the last comes out first.
function pending.push(envelopes, front)
  if #envelopes > 0 then
    bounds.call(front and "RPUSH" or "LPUSH", keys.pending, envelopes)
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
