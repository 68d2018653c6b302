-- Claims messages from the front of the pending list, for claim.lua and dispatch.lua.
--
-- Ordering keys need no check here. Only the first message of an ordering key is ever in the
-- pending list, and its ack pushes the next one (see lib/ordering/start_successors.lua). A claim
-- only copies the ordering key into the claim's header, where the ack finds it.
local bounds = require("lib.util.bounds")
local claim_candidates = require("lib.consume.claim_candidates")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local index = require("lib.index.index")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys

local MEMORY_RECHECK_MS = 200

-- `settings` is the result of `policy.read`. With `is_server_full`, nothing is claimed. claim.lua
-- describes the other arguments and the returned reply.
return function(settings, max_count, lease, owner, nonce, has_other_claims, is_server_full)
  local NONE = -1 -- in the reply: no due time, or not counted
  if settings.paused then
    pending.wake_next_consumer(false)
    return { "paused", {}, 0, 0, claim_candidates.next_due_and_outstanding() }
  elseif max_count == 0 then
    pending.wake_next_consumer(true)
    return { "enough", {}, 0, 0, NONE, NONE }
  elseif is_server_full and (redis.call("LLEN", redis_keys.pending) > 0
      or claim_candidates.next_due_and_outstanding() == 0) then -- a delayed message is due
    pending.wake_next_consumer(false)
    return { "maxmemory", {}, 0, 0, MEMORY_RECHECK_MS, NONE }
  end

  -- Choose the messages.
  local limits, allowance
  if queue.uses_limits then
    limits = require("lib.settings.limits")
    allowance = limits.allowance()
  end
  local broken_count = 0
  if redis.call("ZCOUNT", redis_keys.delayed, "-inf", clock.ms_text) > 0 then
    local delayed = require("lib.states.delayed")
    broken_count = delayed.promote()
  end
  local allowed_count = allowance and math.min(max_count, allowance.allowed) or max_count
  local stop_reason, ids, reply_rows, unreadable, wait_times = claim_candidates.choose(
    allowed_count, settings.max_attempts, has_other_claims)
  local claim_count = #ids
  if #unreadable > 0 then
    queue.check_types("quarantine")
  end

  -- Build the claims.
  local deadline = lease ~= "0" and clock.ms + lease or 0
  local deadline_text = clock.digits(deadline)
  local lease_score = claims.lease_score(deadline_text)
  local receipt_format = clock.micros_text .. "-" .. nonce .. "-%03d"
  local tracked_receipts
  if queue.uses_tracking then
    tracked_receipts = {}
    local tracks_all = redis.call("HGET", redis_keys.meta, "track") == "1"
    for n = 1, claim_count do
      if tracks_all or redis.call("HGET", redis_keys.outcomes, "state:" .. ids[n]) then
        tracked_receipts[#tracked_receipts + 1] = receipt_format:format(n - 1)
      end
    end
  end
  local ordering_key_of
  if queue.uses_ordering then
    ordering_key_of = require("lib.format.ordering_key_of")
  end
  local receipts = { nil }
  local claim_fields = { nil, nil, nil, nil } -- for HSET
  local lease_entries = { nil, nil } -- for ZADD
  local header_start, header_attempt -- reused for as long as the attempt stays the same
  local ROW_SIZE, RECEIPT, ATTEMPT, ENVELOPE = 3, 1, 2, 3 -- the layout of `reply_rows`
  for n = 1, claim_count do
    local row = ROW_SIZE * (n - 1)
    local id = ids[n]
    local attempt = reply_rows[row + ATTEMPT]
    local envelope_text = reply_rows[row + ENVELOPE]
    local receipt = receipt_format:format(n - 1)
    receipts[n] = receipt
    reply_rows[row + RECEIPT] = receipt

    if attempt ~= header_attempt then
      header_attempt = attempt
      header_start = claims.header_start(deadline_text, lease, attempt, owner)
    end
    local ordering_key = ordering_key_of and ordering_key_of(envelope_text)
    local header
    if ordering_key then
      header = header_start .. claims.KEY_SEPARATOR .. ordering_key .. "\t" .. id
    else
      header = header_start .. "\t" .. id
    end
    local filled = #claim_fields
    claim_fields[filled + 1] = receipt
    claim_fields[filled + 2] = header
    claim_fields[filled + 3] = receipt .. claims.ENVELOPE_SUFFIX
    claim_fields[filled + 4] = envelope_text

    -- The last receipt is added first. Redis searches a small sorted set from its start, so it
    -- finds the position of each lower receipt sooner.
    local reversed = 2 * (claim_count - n)
    lease_entries[reversed + 1], lease_entries[reversed + 2] = lease_score, receipt
  end

  -- Store each message in its new location, and only then trim the pending list.
  if #unreadable > 0 then
    local dead_letters = require("lib.states.dead_letters")
    local write_journal = require("lib.history.write_journal")
    local reason = "unreadable: not a JSON object with a pid and a payload"
    for i, envelope_text in ipairs(unreadable) do
      unreadable[i] = {
        envelope = envelope_text, owner = owner, unreadable = true, reason = reason,
      }
      dead_letters.add("quarantine", unreadable[i])
    end
    write_journal("quarantined", unreadable, reason)
  end
  bounds.call_chunked("HSET", redis_keys.claims, claim_fields)
  bounds.call_chunked("ZADD", redis_keys.leases, lease_entries)
  local popped_count = claim_count + #unreadable
  if popped_count > 0 then
    index.move_ids(ids, "pending", nil, "claimed", receipts)
    redis.call("LTRIM", redis_keys.pending, 0, -popped_count - 1)
  end
  queue.add_to_counter("claimed", claim_count)
  queue.add_to_counter("quarantined", #unreadable)

  -- Work out why the claim stopped, and when the caller should try again.
  local retry_in_ms, outstanding = NONE, NONE
  if allowance then
    if stop_reason == "enough" and allowed_count < max_count then
      stop_reason = redis.call("LLEN", redis_keys.pending) > 0 and allowance.name or "empty"
    end
    local limit_wait_ms = limits.charge(allowance, claim_count, stop_reason == "rate")
    retry_in_ms = stop_reason == allowance.name and limit_wait_ms or NONE
  end
  if stop_reason == "empty" then
    retry_in_ms, outstanding = claim_candidates.next_due_and_outstanding()
    if retry_in_ms == 0 then -- more delayed messages are due than one script moves
      stop_reason = "bound"
    elseif outstanding == 0 and not queue.stored_version then
      stop_reason = "absent"
    end
  end
  -- A caller that could take nothing must not wake a waiter, because it would only wake itself.
  pending.wake_next_consumer(stop_reason ~= "empty" and popped_count > 0)
  return {
    stop_reason, reply_rows, deadline, #unreadable + broken_count, retry_in_ms, outstanding,
    wait_times, tracked_receipts,
  }
end
