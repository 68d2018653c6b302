-- Stores the order of the messages of each ordering key. Read this first for the ordering model.
--
-- A message with an ordering key has an *order entry* from its publish to its end. The entry is
-- ORDERING_KEY, NUMBER, DUE, FRONT (0|1) and ID, joined by tabs. The sorted set `tickets` has all
-- order entries at the score 0, so it sorts them as text: the entries of one ordering key lie
-- together, in order. They are the range from "KEY\t" to "KEY\n".
--
-- The message of an ordering key's first entry is the *head*. It is pending, delayed, claimed or a
-- dead letter, like any other message. The later messages are *successors*. The hash `followers`
-- has their envelopes, by order entry.
--
-- The sorted set `blocked` marks the order entries that stop their ordering key. The score says
-- why:
--   1, 2          the head is failed (1) or quarantined (2), so the ordering key is blocked
--   -1, -2        a successor is failed (-1) or quarantined (-2), and blocks the ordering key
--                 once it is the head
--   a time in ms  a *key lock*: the message was removed, but its successor must wait, at most until
--                 the first sweep after that time
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local order_entries = { FAILED_SCORE = 1, QUARANTINED_SCORE = 2 }

-- Returns a list of the ordering key's first `count` entries. The default is one.
function order_entries.first_entries(ordering_key, count)
  return redis.call("ZRANGE", redis_keys.tickets,
    "[" .. ordering_key .. "\t", "(" .. ordering_key .. "\n", "BYLEX", "LIMIT", "0", count or "1")
end

-- Returns the ordering key's last entry before `entry`. If `entry` is nil, returns the key's last
-- entry of all. Returns nil if there is no such entry.
function order_entries.last_entry(ordering_key, entry)
  return redis.call("ZRANGE", redis_keys.tickets,
    "(" .. (entry or ordering_key .. "\n"), "[" .. ordering_key .. "\t",
    "BYLEX", "REV", "LIMIT", "0", "1")[1]
end

function order_entries.id_of(entry)
  return entry:match("^[^\t]*\t[^\t]*\t%d+\t[01]\t(.*)$") or ""
end

function order_entries.ordering_key_of(entry)
  return entry:match("^[^\t]*")
end

-- Returns the message's due time in ms (0 for none), and whether the message goes to the front of
-- pending when its turn comes.
function order_entries.due_and_front(entry)
  local due, to_front = entry:match("^[^\t]*\t[^\t]*\t(%d+)\t([01])\t")
  return tonumber(due) or 0, to_front == "1"
end

-- Adds an entry at the end of the ordering key. Returns the entry, and whether other entries are
-- ahead of it. The entry's number is the time in microseconds, or the previous number plus 1 if
-- that is higher.
function order_entries.append(ordering_key, id, due, to_front)
  local last = order_entries.last_entry(ordering_key)
  local number = math.max(tonumber(clock.micros_text), 1 + (last and last:match("\t(%d+)") or 0))
  local entry = ordering_key
    .. string.format("\t%.0f\t%.0f\t%s\t", number, due, to_front and 1 or 0) .. id
  redis.call("ZADD", redis_keys.tickets, "0", entry)
  return entry, last ~= nil
end

-- Returns the entry's score in `blocked`, or nil.
function order_entries.blocked_score(entry)
  return tonumber(redis.call("ZSCORE", redis_keys.blocked, entry))
end

-- Whether the entry is a key lock, and so has no message.
function order_entries.is_key_lock(entry)
  return (order_entries.blocked_score(entry) or 0) > order_entries.QUARANTINED_SCORE
end

-- Returns how many ordering keys are blocked, how many are locked, and how many others have a head.
function order_entries.count_ordering_keys()
  local successors = redis.call("HLEN", redis_keys.followers)
  local blocked_entries = redis.call("ZCARD", redis_keys.blocked)
  local heads = redis.call("ZCARD", redis_keys.tickets) - successors - blocked_entries
  if successors > 0 and blocked_entries == 0 then
    heads = math.max(heads, 1) -- a successor implies a head, even if `tickets` was lost
  end
  local blocked_keys = redis.call("ZCOUNT", redis_keys.blocked,
    order_entries.FAILED_SCORE, order_entries.QUARANTINED_SCORE)
  local locked_keys = redis.call("ZCOUNT", redis_keys.blocked,
    "(" .. order_entries.QUARANTINED_SCORE, "+inf")
  return blocked_keys, locked_keys, math.max(heads, 0)
end

-- Returns the entry before this one, or nil if there is none or it is only a key lock.
function order_entries.predecessor(entry)
  local previous = order_entries.last_entry(order_entries.ordering_key_of(entry), entry)
  return previous and not order_entries.is_key_lock(previous) and previous or nil
end

-- Call this when no message is ahead of `entry` any more. If the entry's message is a dead letter,
-- it blocks its ordering key from now on. `entry` may be nil.
function order_entries.block_if_dead_letter(entry)
  local score = entry and order_entries.blocked_score(entry)
  if score and score < 0 then
    redis.call("ZADD", redis_keys.blocked, -score, entry)
  end
end

-- Adds and returns a second entry for the same message, which sorts right after `entry`. If `due`
-- is given, the new entry has that due time and `to_front`.
function order_entries.reissue(entry, due, to_front)
  -- The new number is "NUMBER-TIME", where the time rises with each reissue.
  local pattern = "\t(%d+)%-?(%d*)(\t%d+\t[01])"
  local new_entry = entry:gsub(pattern, function(number, reissued_at, old_due_and_front)
    local time = math.max(clock.micros_text, 1 + (tonumber(reissued_at) or 0))
    return string.format("\t%s-%.0f", number, time)
      .. (due and string.format("\t%.0f\t%d", due, to_front and 1 or 0) or old_due_and_front)
  end, 1)
  redis.call("ZADD", redis_keys.tickets, "0", new_entry)
  return new_entry
end

-- Visits up to `count` ordering keys after the cursor `after` ("" at first). Returns their first
-- entries, except for those in `blocked`. Also returns the next cursor, or nil at the end.
function order_entries.list_heads(after, count)
  local heads = {}
  for _ = 1, count do
    local head = redis.call("ZRANGE", redis_keys.tickets, "(" .. after, "+",
      "BYLEX", "LIMIT", 0, 1)[1]
    if not head then
      return heads
    end
    if not order_entries.blocked_score(head) then
      heads[#heads + 1] = head
    end
    after = order_entries.ordering_key_of(head) .. "\n"
  end
  return heads, after
end

-- Counts the messages that are pending, delayed or claimed. Successors are not included.
function order_entries.count_live_messages()
  return redis.call("LLEN", redis_keys.pending) + redis.call("HLEN", redis_keys.waiting)
    + claims.count()
end

-- Returns a lower bound on the stranded ordering keys: those whose head is no longer in the queue.
-- Messages without an ordering key can hide stranded keys from this count.
function order_entries.count_stranded()
  local _, _, heads = order_entries.count_ordering_keys()
  return math.max(0, heads - order_entries.count_live_messages())
end

return order_entries
