-- Stores delayed messages. Each has a token. The sorted set `delayed` scores the token by its due
-- time, and the hash `waiting` has the envelope under the token.
--
-- A token is MICROSECONDS-SERIAL-DUE. It ends with "-front" if the message goes to the front of
-- pending when it is due.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local index = require("lib.index.index")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local delayed = {}
local serial = 0

-- Delays a message until `due`, in ms, and updates the index.
function delayed.add(message, due, to_front)
  local token
  repeat
    token = string.format("%s-%04d-%.0f%s", clock.micros_text, serial, due,
      to_front and "-front" or "")
    serial = serial + 1
  until redis.call("HSETNX", redis_keys.waiting, token, message.envelope) == 1
  redis.call("ZADD", redis_keys.delayed, clock.digits(due), token)
  index.move_messages({ message }, "delayed", { token })
  pending.wake() -- so that a waiting consumer learns the due time
end

-- Returns the due time that is part of the token, as digits.
function delayed.due_of(token)
  return token:match("^%d+%-%d+%-(%d+)") or "0"
end

-- Deletes delayed messages. The caller updates the index.
function delayed.remove(tokens)
  bounds.call_chunked("ZREM", redis_keys.delayed, tokens)
  bounds.call_chunked("HDEL", redis_keys.waiting, tokens)
end

-- Moves the due messages to pending, earliest first. If `tokens` are given, moves those instead,
-- due or not. A token whose envelope is lost is reported in the quarantine. Returns how many tokens
-- were reported, and how many messages were moved.
function delayed.promote(tokens)
  local due_tokens = tokens
    or redis.call("ZRANGEBYSCORE", redis_keys.delayed, "-inf", clock.ms_text, "LIMIT", "0", "1000")
  if #due_tokens == 0 then
    return 0, 0
  end
  local envelope = require("lib.format.envelope")
  local dead_letters = require("lib.states.dead_letters")
  local ready_at = require("lib.format.ready_at")
  queue.check_types("waiting", "quarantine")
  local reason = "broken state: a delayed message has lost its envelope"
  local handled = {}
  local bytes = 0
  local broken = {}
  local to_back = {}
  local to_front = {}
  for i, token in ipairs(due_tokens) do
    local envelope_text = redis.call("HGET", redis_keys.waiting, token)
    if envelope_text then
      local ready_ms = math.min(clock.ms,
        redis.call("ZSCORE", redis_keys.delayed, token) or clock.ms)
      table.insert(token:sub(-6) == "-front" and to_front or to_back, {
        part = "delayed", handle = token, id = envelope.read(envelope_text),
        envelope = ready_at.set(envelope_text, math.floor(math.max(0, ready_ms) / 1000)),
      })
      bytes = bytes + #envelope_text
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
    queue.add_to_counter("quarantined", #broken)
    write_journal("quarantined", broken, reason)
  end
  return #broken, #handled - #broken
end

return delayed
