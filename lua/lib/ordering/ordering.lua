-- Moves messages with an ordering key through their turns. lib/ordering/order_entries.lua describes
-- what is stored, and defines order entry, head, successor and key lock.
--
-- A message table has its order entry in the field `ticket`. A function that may start a successor
-- returns the bytes of that successor's envelope, which count towards the script's byte bound.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local delayed = require("lib.states.delayed")
local index = require("lib.index.index")
local order_entries = require("lib.ordering.order_entries")
local ordering_key_of = require("lib.format.ordering_key_of")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local ordering = {}

-- Whether the queue has `--on-key-failure skip`, so that a dead letter does not block its ordering
-- key.
function ordering.skips_failures()
  return redis.call("HGET", redis_keys.meta, "skip_key_failures") == "1"
end

-- Stores the message as a successor under this order entry. Returns true.
local function store_successor(message, entry)
  redis.call("HSET", redis_keys.followers, entry, message.envelope)
  index.move_messages({ message }, "followers", { entry })
  return true
end

-- Adds a message at the end of its ordering key, if it has one. Returns true if the message was
-- stored as a successor. Otherwise the caller must make the message pending or delayed.
function ordering.join_key(message, due, to_front)
  local ordering_key = ordering_key_of(message.envelope)
  if ordering_key then
    due = due > clock.ms and due or 0
    local entry, is_successor = order_entries.append(ordering_key, message.id or "", due, to_front)
    return is_successor and store_successor(message, entry)
  end
end

-- Stores a successor's new envelope, due time and priority. The message keeps its turn, but gets a
-- new order entry. A client that has read the old message then cannot change the new one by
-- mistake.
function ordering.rewrite_successor(message, due, to_front)
  store_successor(message, order_entries.reissue(message.ticket, due, to_front))
  redis.call("ZREM", redis_keys.tickets, message.ticket)
  redis.call("HDEL", redis_keys.followers, message.ticket)
end

-- Call this when `entry` has become the first of its ordering key. Makes its successor message
-- delayed or pending. Unless the message has priority, it goes to the back, so that ordering keys
-- take turns. Returns the bytes moved, which is 0 if the entry has no stored successor.
function ordering.start_successor(entry)
  local envelope_text = redis.call("HGET", redis_keys.followers, entry)
  local due, to_front = order_entries.due_and_front(entry)
  local message = {
    part = "followers", handle = entry, id = order_entries.id_of(entry), envelope = envelope_text,
  }
  if not envelope_text then
    order_entries.block_if_dead_letter(entry)
    return 0
  elseif due > 0 then
    delayed.add(message, due, to_front)
  else
    pending.push({ message }, to_front)
  end
  redis.call("HDEL", redis_keys.followers, entry)
  return #envelope_text
end

-- Deletes an order entry. If it was the first of its ordering key, the next message starts. Returns
-- the bytes moved.
function ordering.remove_entry(entry)
  local ordering_key = order_entries.ordering_key_of(entry)
  local first, second, third = unpack(order_entries.first_entries(ordering_key, "3"))
  if second == entry and order_entries.is_key_lock(first) then
    order_entries.block_if_dead_letter(third)
  end
  local bytes = first == entry and second and ordering.start_successor(second) or 0
  redis.call("ZREM", redis_keys.tickets, entry)
  redis.call("ZREM", redis_keys.blocked, entry)
  return bytes
end

-- Returns the order entry of a claim, or of a message as lib/states/locations.lua reads it. Returns
-- nil if there is none: the message has no ordering key, was skipped after a failure, or was pushed
-- by another client.
function ordering.entry_of(message)
  if message.is_parked then
    return message.ticket and order_entries.blocked_score(message.ticket) and message.ticket or nil
  elseif message.ticket then
    return message.ticket
  end
  local ordering_key = message.ordering_key
    or message.envelope and ordering_key_of(message.envelope)
  local first = ordering_key and order_entries.first_entries(ordering_key)[1]
  if first and order_entries.id_of(first) == message.id
    and not order_entries.blocked_score(first) then
    return first
  end
  return nil
end

-- Call this before adding the message to `part`, which is "failed" or "quarantine". The message
-- keeps its order entry, and blocks its ordering key once it is the head. If the queue skips
-- failures, the entry is deleted instead. Sets `message.ticket`, and returns the bytes moved.
function ordering.prepare_dead_letter(part, message)
  local entry = ordering.entry_of(message)
  message.ticket = not ordering.skips_failures() and entry or nil
  if message.ticket then
    local sign = order_entries.predecessor(entry) and -1 or 1
    local score = part == "failed" and order_entries.FAILED_SCORE or order_entries.QUARANTINED_SCORE
    redis.call("ZADD", redis_keys.blocked, sign * score, entry)
  end
  return entry and not message.ticket and ordering.remove_entry(entry) or 0
end

-- Gives a retried dead letter its turn back. A message that was skipped goes to the end of its
-- ordering key. `due` and `to_front` are given only by a replace. Returns the same as `join_key`.
function ordering.retry_dead_letter(message, due, to_front)
  local entry = ordering.entry_of(message)
  if not entry then
    return ordering.join_key(message, due or 0, to_front)
  end
  local is_successor = order_entries.last_entry(order_entries.ordering_key_of(entry), entry) ~= nil
  if is_successor and due then
    ordering.rewrite_successor(message, due, to_front)
  elseif is_successor then
    store_successor(message, entry)
  end
  redis.call("ZREM", redis_keys.blocked, entry)
  return is_successor
end

-- Frees the ordering keys whose lock has expired. If the queue skips failures, also frees the
-- blocked ordering keys. Returns whether more may be left.
function ordering.unblock_keys()
  local UNBLOCK_CHUNK = 200
  local lowest_score = ordering.skips_failures() and "-inf"
    or "(" .. order_entries.QUARANTINED_SCORE
  local entries = redis.call("ZRANGEBYSCORE", redis_keys.blocked, lowest_score, clock.ms_text,
    "LIMIT", 0, UNBLOCK_CHUNK)
  local bytes = 0
  for _, entry in ipairs(entries) do
    bytes = bytes + ordering.remove_entry(entry)
    if bytes >= bounds.BYTES then
      return true
    end
  end
  return #entries == UNBLOCK_CHUNK
end

return ordering
