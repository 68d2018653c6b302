-- Delayed messages: `delayed` scores each token by its due time, `waiting` holds its envelope.
-- A token is STAMP-INDEX-DUE, with -front added for a message that skips the line when due.
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local pending = require("lib.pending")
local queue = require("lib.queue")

local keys = queue.keys
local delayed = {}
local index = 0

function delayed.add(text, due, front)
  local token
  repeat
    token = string.format("%s-%04d-%.0f%s", clock.stamp, index, due, front and "-front" or "")
    index = index + 1
  until redis.call("HSETNX", keys.waiting, token, text) == 1
  redis.call("ZADD", keys.delayed, clock.digits(due), token)
  pending.wake() -- so that a waiter learns when it is due
end

function delayed.due_of(token)
  return token:match("^%d+%-%d+%-(%d+)") or "0"
end

function delayed.remove(tokens)
  bounds.call("ZREM", keys.delayed, tokens)
  bounds.call("HDEL", keys.waiting, tokens)
end

-- Moves due messages to pending, earliest first. Returns how many tokens it reported in the
-- quarantine because their envelope was gone.
function delayed.promote()
  local due = redis.call("ZRANGEBYSCORE", keys.delayed, "-inf", clock.now,
    "LIMIT", "0", "1000")
  if #due == 0 then
    return 0
  end
  local parked = require("lib.parked")
  queue.need("waiting", "quarantine")
  local handled, bytes, broken = {}, 0, 0
  for i, token in ipairs(due) do
    local text = redis.call("HGET", keys.waiting, token)
    if text then
      pending.push({ text }, token:sub(-6) == "-front")
      bytes = bytes + #text
    else
      parked.add(keys.quarantine, {
        reason = "broken state: a delayed message has lost its envelope", unreadable = true,
      })
      broken = broken + 1
    end
    handled[i] = token
    if bytes >= bounds.BYTES then
      break
    end
  end
  delayed.remove(handled)
  queue.count("quarantined", broken)
  return broken
end

return delayed
