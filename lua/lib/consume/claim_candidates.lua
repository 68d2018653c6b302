-- Decides which messages at the front of the pending list a claim takes. Nothing here writes.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local envelope = require("lib.format.envelope")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local claim_candidates = {}

-- Chooses up to `max_count` messages. claim.lua explains `has_other_claims` and isolation. Returns:
--   1  why it stopped, as in the reply of claim.lua
--   2  the ids of the chosen messages
--   3  the claims for the reply of claim.lua: a flat list of receipt, attempt and envelope. Each
--      receipt is `false` until the caller fills it in
--   4  the unreadable entries among the chosen messages, which the caller has to quarantine
--   5  how long the messages have waited, as lib/stats/record_durations.lua takes durations
function claim_candidates.choose(max_count, max_attempts, has_other_claims)
  local ids = { nil }
  local reply_rows = { nil, nil, nil }
  local unreadable = {}
  local wait_times = { nil, nil }
  local bytes = 0
  local wait_times_length = 0
  local previous_ready_since = nil
  if max_count < 1 then
    return "enough", ids, reply_rows, unreadable, wait_times
  end
  for position = 1, bounds.COUNT do
    local envelope_text = redis.call("LINDEX", redis_keys.pending, -position)
    if not envelope_text then
      return "empty", ids, reply_rows, unreadable, wait_times
    end
    local id, attempts_spent, ready_since, may_have_ready_at = envelope.read(envelope_text)
    if id then
      local needs_isolation = attempts_spent > 0 and attempts_spent + 1 >= max_attempts
      if needs_isolation then
        local attempt_fields = require("lib.format.attempt_fields")
        needs_isolation = not attempt_fields.was_rejected(envelope_text, attempts_spent)
      end
      if needs_isolation and (has_other_claims or #ids > 0) then
        return "must-isolate", ids, reply_rows, unreadable, wait_times
      end
      ids[#ids + 1] = id
      local row = #reply_rows
      reply_rows[row + 1] = false
      reply_rows[row + 2] = attempts_spent + 1
      reply_rows[row + 3] = envelope_text

      -- Neighbours that became ready in the same second share one pair in `wait_times`.
      if may_have_ready_at then
        local ready_at = require("lib.format.ready_at")
        ready_since = ready_at.read(envelope_text) or ready_since
      end
      local seconds = ready_since ~= previous_ready_since and tonumber(ready_since)
      if seconds and seconds >= 1 then
        -- An envelope's times are whole seconds, so the current time is rounded down to match.
        local waited_ms = clock.ms - clock.ms % 1000 - 1000 * seconds
        previous_ready_since = ready_since
        wait_times[wait_times_length + 1] = waited_ms > 0 and waited_ms or 0
        wait_times[wait_times_length + 2] = 1
        wait_times_length = wait_times_length + 2
      elseif previous_ready_since and ready_since == previous_ready_since then
        wait_times[wait_times_length] = wait_times[wait_times_length] + 1
      end

      if needs_isolation then
        return "isolated", ids, reply_rows, unreadable, wait_times
      elseif #ids == max_count then
        return "enough", ids, reply_rows, unreadable, wait_times
      end
    elseif envelope.is_igbinary(envelope_text) then
      return "igbinary", ids, reply_rows, unreadable, wait_times
    else
      unreadable[#unreadable + 1] = envelope_text
    end
    bytes = bytes + #envelope_text
    if bytes >= bounds.BYTES then
      break
    end
  end
  return "bound", ids, reply_rows, unreadable, wait_times
end

-- Returns what a caller needs in order to wait for messages:
--   1  the ms until the next delayed message is due, or -1 if there is none
--   2  how many messages are outstanding: those that can still become claimable without an
--      operator's help, plus 1 if the outbox is not empty
function claim_candidates.next_due_and_outstanding()
  local due = redis.call("ZRANGE", redis_keys.delayed, 0, 0, "WITHSCORES")[2]
  local outstanding = redis.call("LLEN", redis_keys.pending)
    + redis.call("ZCARD", redis_keys.delayed)
    + redis.call("ZCOUNT", redis_keys.leases, "-inf", "(+inf")
  -- Successors are outstanding if their ordering key is locked or stranded, because a sweep frees
  -- such keys.
  if queue.uses_ordering and outstanding == 0 then
    local order_entries = require("lib.ordering.order_entries")
    if redis.call("HLEN", redis_keys.followers) > 0 then
      local _, locked_keys = order_entries.count_ordering_keys()
      outstanding = locked_keys + order_entries.count_stranded()
    end
  end
  if redis_keys.outbox and redis.call("TYPE", redis_keys.outbox).ok == "hash" then
    outstanding = outstanding + 1
  end
  return due and math.max(0, math.min(due - clock.ms, 1e12)) or -1, outstanding
end

return claim_candidates
