-- Updates the ordering keys of messages that a purge, a cancel or a move removes.
--
-- Removing the head (the first message) of an ordering key normally starts its successor. But a
-- removal can take several scripts, and may be about to remove that successor too. In that case the
-- head's order entry stays as a key lock, so that the successor does not start.
--
-- The sorted set `removals` has "NAME\tORDER_ENTRY" for each such lock. The removal's name is a
-- hash of what the operator selected. So a repeat of an interrupted command has the same name, and
-- frees the locks that the first run left.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local key_locks = require("lib.ordering.key_locks")
local order_entries = require("lib.ordering.order_entries")
local ordering = require("lib.ordering.ordering")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local keyed_removal = {}

local LOCK_MS = 300000 -- after this time, a sweep frees the locks of an interrupted removal
local UNLOCK_CHUNK = 250

-- Sets each message's `ticket` to its order entry. In a move, a message must not overtake an
-- earlier message of its ordering key that stays here. Such a message gets `must_stay`.
function keyed_removal.find_entries(messages, is_move)
  local is_leaving = {}
  for _, message in ipairs(messages) do
    local order_entry = ordering.entry_of(message)
    local predecessor = is_move and order_entry and order_entries.predecessor(order_entry)
    message.ticket = order_entry
    message.must_stay = predecessor and not is_leaving[predecessor] or nil
    if order_entry and not message.must_stay then
      is_leaving[order_entry] = true
    end
  end
end

-- Call this after the messages were removed. Deletes each message's order entry, or keeps the entry
-- as a key lock if:
--   - the message's job may still be running
--   - `will_remove_successors` is set
--   - the successor has the same id, so that the caller may want to remove it too
--   - the script has reached its byte bound
function keyed_removal.remove_or_lock_entries(messages, will_remove_successors, removal_name)
  local locks = {}
  local running_claims = {}
  local bytes = 0
  for _, message in ipairs(messages) do
    local order_entry = message.ticket
    if order_entry and key_locks.job_may_be_running(message) then
      running_claims[#running_claims + 1] = message
    elseif order_entry then
      local ordering_key = order_entries.ordering_key_of(order_entry)
      local first, second = unpack(order_entries.first_entries(ordering_key, "2"))
      local needs_lock = first == order_entry and second
        and (will_remove_successors or order_entries.id_of(second) == message.id
          or bytes >= bounds.BYTES)
      if needs_lock then
        redis.call("ZADD", redis_keys.blocked, clock.digits(clock.ms + LOCK_MS), order_entry)
        locks[#locks + 1], locks[#locks + 2] = 0, removal_name .. "\t" .. order_entry
      else
        bytes = bytes + ordering.remove_entry(order_entry)
      end
    end
  end
  key_locks.add(running_claims)
  if #locks > 0 then
    bounds.call_chunked("ZADD", redis_keys.removals, locks)
    redis.call("PEXPIRE", redis_keys.removals, LOCK_MS)
  end
end

-- Frees the key locks of the removal with this name, or for "" those of all removals. Returns
-- whether more may be left.
function keyed_removal.unlock_keys(removal_name)
  local low = "[" .. removal_name
  local high = removal_name == "" and "+" or "(" .. removal_name .. "\n"
  local locks = redis.call("ZRANGE", redis_keys.removals, low, high,
    "BYLEX", "LIMIT", 0, UNLOCK_CHUNK)
  local bytes = 0
  for _, member in ipairs(locks) do
    local order_entry = member:match("\t(.*)") or ""
    if order_entries.is_key_lock(order_entry) then
      bytes = bytes + ordering.remove_entry(order_entry)
    end
    redis.call("ZREM", redis_keys.removals, member)
    if bytes >= bounds.BYTES then
      return true
    end
  end
  return #locks == UNLOCK_CHUNK
end

return keyed_removal
