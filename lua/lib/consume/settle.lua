-- Settles claims. Every ack, reject, release and quarantine by receipt goes through
-- `settle.claims`.
--
-- A receipt changes something only while its claim exists, so a receipt whose claim was reclaimed
-- is harmless. The sorted set `settled` remembers recent settlements as RECEIPT:VERB, so that a
-- repeat gets "already" rather than "lost".
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local index = require("lib.index.index")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local settle = {}

local REMEMBER_MS = "600000" -- ten minutes, as text because Redis takes it as an argument
local REMEMBER_COUNT = 50000
local PRUNE_EVERY = 50 -- settlements

-- Adds these settlements to `settled`, and from time to time removes the old and the surplus ones.
local function remember_settled(verb, receipts)
  local now = clock.ms_text
  local records = { nil, nil }
  for i, receipt in ipairs(receipts) do
    records[2 * i - 1], records[2 * i] = now, receipt .. ":" .. verb
  end
  bounds.call_chunked("ZADD", redis_keys.settled, records)
  redis.call("PEXPIRE", redis_keys.settled, REMEMBER_MS)
  local size = redis.call("ZCARD", redis_keys.settled)
  if size % PRUNE_EVERY < #receipts then
    local surplus = math.max(size - REMEMBER_COUNT,
      redis.call("ZCOUNT", redis_keys.settled, "-inf", clock.digits(clock.ms - REMEMBER_MS)))
    if surplus > 0 then
      redis.call("ZREMRANGEBYRANK", redis_keys.settled, 0, math.min(surplus, bounds.COUNT) - 1)
    end
  end
end

-- Reads what an ack needs from the claims' headers. Returns:
--   1  the message ids, by position in `headers`
--   2  the claims that `publish --replace` has changed, by position, or nil if there are none
--   3  the bytes of those claims' envelopes
-- Cuts `headers` short once those bytes reach the byte bound.
local function read_acked(receipts, headers)
  local REPLACED_MARK = 43 -- "+", the first byte of a replaced claim's header
  local find, sub = string.find, string.sub
  local ids = { nil }
  local replaced = nil
  local bytes = 0
  -- The claims of one script usually share the header up to the id, which saves a pattern match.
  local shared_start = nil
  local id_position = 0
  for i = 1, #headers do
    local header = headers[i]
    if bytes >= bounds.BYTES then
      headers[i] = nil
    elseif header and shared_start and find(header, shared_start, 1, true) == 1 then
      ids[i] = sub(header, id_position)
    elseif header and header:byte() ~= REPLACED_MARK then
      shared_start = header:match("^[^\t]*\t[^\t]*\t[^\t]*\t[^\t]*\t")
      id_position = shared_start and #shared_start + 1
      ids[i] = shared_start and sub(header, id_position) or ""
    elseif header then
      local replaced_claims = require("lib.produce.replaced_claims")
      replaced = replaced or {}
      replaced[i] = replaced_claims.read(receipts[i], header)
      ids[i] = ""
      bytes = bytes + #(replaced[i] and replaced[i].envelope or "")
    end
  end
  return ids, replaced, bytes
end

-- Settles each receipt whose claim still exists. `verb` names the settlement in `settled`.
--
-- The verbs "ack" and "then" (an ack with a hand-on) end the message, and start the next message of
-- its ordering key. Every other verb needs `move_message(claim)`, which stores the message in its
-- new location. That function returns the status, and the bytes of any successor that it started.
--
-- Returns:
--   1  a status for each receipt handled; fewer than were given if the byte bound was reached
--   2  the bytes moved
--   3  how many claims were settled
--   4  the claims' headers, parallel to `receipts`
function settle.claims(verb, receipts, move_message)
  local is_ack = verb == "ack" or verb == "then"
  local statuses, settled = { nil }, { nil }
  local is_settled = {}
  local headers = claims.read_headers(receipts)
  local moved_bytes = 0 -- by `move_message`
  local other_bytes = 0 -- of replaced claims, and of the successors that this function starts
  local ids, replaced
  if is_ack then
    ids, replaced, other_bytes = read_acked(receipts, headers)
  end
  if queue.uses_ordering and is_ack then
    local start_successors = require("lib.ordering.start_successors")
    local handled_count, successor_bytes = start_successors(headers)
    headers[handled_count + 1] = nil -- ends the loop below
    other_bytes = other_bytes + successor_bytes
  end

  for i, header in ipairs(headers) do
    local receipt = receipts[i]
    local status -- set only if this receipt settles its claim
    if is_settled[receipt] then -- the caller has given this receipt twice
      statuses[i] = "already"
    elseif not header then
      local missing_claim_status = require("lib.consume.missing_claim_status")
      local is_repeat = redis.call("ZSCORE", redis_keys.settled, receipt .. ":" .. verb)
      statuses[i] = is_repeat and "already" or missing_claim_status(receipt)
      if queue.uses_ordering and not is_repeat then
        -- If an operator has removed this claim, its job is over now, so its key lock can go.
        local key_locks = require("lib.ordering.key_locks")
        local ordering = require("lib.ordering.ordering")
        local order_entry = key_locks.find_by_receipt(receipt)
        other_bytes = other_bytes + (order_entry and ordering.remove_entry(order_entry) or 0)
      end
    elseif is_ack then
      status = "acked"
      ids[#settled + 1] = ids[i] -- compacts `ids`, so that it ends up parallel to `settled`
      if replaced and replaced[i] then
        local replaced_claims = require("lib.produce.replaced_claims")
        replaced_claims.after_ack(replaced[i])
      end
    else
      local claim = claims.parse(header)
      local envelope_text = claims.read_envelope(receipt)
      if claim and envelope_text then
        local successor_bytes
        claim.part, claim.handle, claim.envelope = "claimed", receipt, envelope_text
        status, successor_bytes = move_message(claim)
        moved_bytes = moved_bytes + #envelope_text + (successor_bytes or 0)
      else
        statuses[i] = "lost" -- the claim is damaged; reclaim.lua saves or reports what is left
      end
    end
    if status then
      statuses[i] = status
      is_settled[receipt] = true
      settled[#settled + 1] = receipt
    end
    if moved_bytes >= bounds.BYTES then
      break
    end
  end

  if #settled > 0 then
    if is_ack then
      local settled_ids = #settled == #receipts and ids or { unpack(ids, 1, #settled) }
      index.move_ids(settled_ids, "claimed", settled, "ended", "done")
    end
    claims.remove(settled)
    remember_settled(verb, settled)
  end
  return statuses, moved_bytes + other_bytes, #settled, headers
end

-- Acks the claims, and stores `result` for each tracked message (see lib/consume/record_done.lua).
-- Returns the statuses and the bytes moved, as `settle.claims` does.
function settle.ack(receipts, result, result_kind)
  local statuses, bytes, acked_count, headers = settle.claims("ack", receipts)
  queue.add_to_counter("acked", acked_count)
  -- A receipt that acked nothing may belong to a cancelled claim. `record_done` then lets the ack
  -- override the cancel.
  if acked_count < #receipts or queue.uses_tracking then
    local record_done = require("lib.consume.record_done")
    local acked_after_cancel = record_done(receipts, statuses, headers, result, result_kind)
    if #acked_after_cancel > 0 then
      remember_settled("ack", acked_after_cancel)
    end
  end
  return statuses, bytes
end

return settle
