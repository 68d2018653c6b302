-- Delayed messages: `delayed` scores each token by its due time, `waiting` holds its envelope.
-- A token is STAMP-SERIAL-DUE, with -front added for a message that skips the line when due.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local index = require("lib.index.index")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

local keys = queue.keys
local delayed = {}
local serial = 0

function delayed.add(message, due, front)
  local token
  repeat
    token = string.format("%s-%04d-%.0f%s", clock.stamp, serial, due, front and "-front" or "")
    serial = serial + 1
  until redis.call("HSETNX", keys.waiting, token, message.envelope) == 1
  redis.call("ZADD", keys.delayed, clock.digits(due), token)
  index.put({ message }, "delayed", { token })
  pending.wake() -- so that a waiter learns when it is due
end

function delayed.due_of(token)
  return token:match("^%d+%-%d+%-(%d+)") or "0"
end

function delayed.remove(tokens)
  bounds.call("ZREM", keys.delayed, tokens)
  bounds.call("HDEL", keys.waiting, tokens)
end

-- Moves due messages to pending, earliest first, or else these tokens. Returns how many tokens it
-- reported in the quarantine because their envelope was gone, and how many it moved.
function delayed.promote(tokens)
  local due = tokens or redis.call("ZRANGEBYSCORE", keys.delayed, "-inf", clock.now,
    "LIMIT", "0", "1000")
  if #due == 0 then
    return 0, 0
  end
  local envelope = require("lib.format.envelope")
  local dead_letters = require("lib.states.dead_letters")
  local ready_at = require("lib.format.ready_at")
  queue.need("waiting", "quarantine")
  local reason = "broken state: a delayed message has lost its envelope"
  local handled, bytes, broken, to_back, to_front = {}, 0, {}, {}, {}
  for i, token in ipairs(due) do
    local text = redis.call("HGET", keys.waiting, token)
    if text then
      local since = math.min(clock.ms, redis.call("ZSCORE", keys.delayed, token) or clock.ms)
      table.insert(token:sub(-6) == "-front" and to_front or to_back, {
        part = "delayed", handle = token, id = envelope.read(text),
        envelope = ready_at.note(text, math.floor(math.max(0, since) / 1000)),
      })
      bytes = bytes + #text
    else
      broken[#broken + 1] = { reason = reason, unreadable = true }
      dead_letters.add("quarantine", broken[#broken])
    end
    handled[i] = token
    if bytes >= bounds.BYTES then
      break
    end
  end
  pending.push(to_back)
  pending.push(to_front, true)
  delayed.remove(handled)
  if #broken > 0 then
    local write_journal = require("lib.history.write_journal")
    queue.count("quarantined", #broken)
    write_journal("quarantined", broken, reason)
  end
  return #broken, #handled - #broken
end

return delayed
