-- Builds the pages and rows that the scripts in inspect/ return.
--
-- Wherever a function takes `ids`, that is the set of ids to keep, or nil to keep all messages.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local envelope = require("lib.format.envelope")
local order_entries = require("lib.ordering.order_entries")
local ordering_key_of = require("lib.format.ordering_key_of")
local queue = require("lib.queue")
local sorted_sets = require("lib.util.sorted_sets")

local redis_keys = queue.redis_keys
local pages = {}

-- Returns the values of ARGV from position `first` on as a set, or nil if there are none.
function pages.id_set(first)
  local ids = {}
  for i = first, #ARGV do
    ids[ARGV[i]] = true
  end
  return #ARGV >= first and ids or nil
end

-- Returns the sum of the named counters of `meta`. A counter that is not a number adds a value from
-- the clock, so that the caller sees a change every time.
function pages.sum_counters(...)
  local sum = 0
  for _, count in ipairs(redis.call("HMGET", redis_keys.meta, ...)) do
    sum = sum + (#(count or "") < 15 and tonumber(count or 0) or tonumber(clock.micros_text) % 1e12)
  end
  return sum
end

-- Returns a flat list of depth and envelope. `entries` were read from `depth` on, in the direction
-- `step` (1 or -1).
function pages.pending_rows(entries, depth, step, ids)
  local rows = {}
  for i, envelope_text in ipairs(entries) do
    if not ids or ids[envelope.read(envelope_text) or ""] then
      rows[#rows + 1] = depth + step * (i - 1)
      rows[#rows + 1] = envelope_text
    end
  end
  return rows
end

-- Reads up to `count` members of a sorted set, after the position (`score`, `member`).
--
-- `make_row_reader(members)` must return a function `(i, score)`. That function returns the row for
-- `members[i]`, or nil to leave the member out, and the bytes that it has read.
--
-- Returns the page, a list of:
--   1     the rows
--   2, 3  the score and the member to continue after
--   4     how many members were read
--   5     whether more members follow (0|1)
local function sorted_set_page(redis_key, score, member, count, max_bytes, make_row_reader)
  local page = sorted_sets.members_after(redis_key, score, member, count + 1)
  local members = {}
  for i = 1, math.min(count, #page / 2) do
    members[i] = page[2 * i - 1]
  end
  local read_row = make_row_reader(members)
  local rows = {}
  local read_count = 0
  local bytes = 0
  while read_count < #members and bytes < max_bytes do
    read_count = read_count + 1
    member = members[read_count]
    score = page[2 * read_count]
    local row, size = read_row(read_count, score)
    rows[#rows + 1] = row or nil
    bytes = bytes + size
  end
  return { rows, score, member, read_count, page[2 * read_count + 1] and 1 or 0 }
end

-- Returns a page of delayed messages. A row is the token, the due time and the envelope ("" if it
-- is lost).
function pages.delayed_page(score, token, count, max_bytes, ids)
  return sorted_set_page(redis_keys.delayed, score, token, count, max_bytes, function(tokens)
    return function(i, due)
      local envelope_text = redis.call("HGET", redis_keys.waiting, tokens[i]) or ""
      local is_kept = not ids or ids[envelope.read(envelope_text) or ""]
      return is_kept and { tokens[i], due, envelope_text }, #envelope_text
    end
  end)
end

-- Returns a row reader for these claims, as `sorted_set_page` needs it. `owner` keeps only the
-- claims of that owner or host, unless it is "". `detail` is "receipts", "headers" or "envelopes".
-- A row has:
--   1    the receipt
--   2    its score in `leases`. With the detail "receipts", the row ends here
--   3-5  the id, the attempt and the owner
--   6    the envelope with the detail "envelopes", and otherwise ""
--   7    the envelope's size
--   8    the ordering key, or ""
--   9    the header's prefix if the message was replaced (see lib/states/claims.lua), or ""
function pages.claim_reader(receipts, ids, owner, detail)
  local headers = claims.read_headers(receipts)
  local host_prefix = owner .. ":"
  return function(i, deadline)
    local receipt = receipts[i]
    local claim_owner, id = claims.owner_and_id(headers[i])
    local has_other_owner = owner ~= "" and claim_owner ~= owner
      and (claim_owner or ""):sub(1, #host_prefix) ~= host_prefix
    if ids and not ids[id or ""] or has_other_owner then
      return nil, 0
    elseif detail == "receipts" then
      return { receipt, deadline }, 0
    end
    local claim = claims.parse(headers[i]) or { attempt = 0 }
    local envelope_text = detail == "envelopes" and claims.read_envelope(receipt) or ""
    local size = redis.call("HSTRLEN", redis_keys.claims, receipt .. claims.ENVELOPE_SUFFIX)
    return {
      receipt, deadline, id or "", claim.attempt, claim_owner or "", envelope_text, size,
      claim.ordering_key or "", claim.replaced_prefix or "",
    }, #envelope_text
  end
end

-- Returns a page of claims, earliest deadline first.
function pages.claims_page(score, receipt, count, ids, owner, detail)
  return sorted_set_page(redis_keys.leases, score, receipt, count, bounds.BYTES, function(receipts)
    return pages.claim_reader(receipts, ids, owner, detail)
  end)
end

-- Returns a successor's row: its order entry, its envelope, and the id of the message ahead of it
-- ("" if that message is gone).
function pages.successor_row(order_entry, envelope_text)
  local id_ahead = order_entries.id_of(order_entries.predecessor(order_entry) or "")
  return { order_entry, envelope_text, id_ahead }
end

-- Returns the row of a message from `dead_letters.read`:
--   1    the stream entry's id
--   2-5  the message's id, attempt, owner and reason
--   6    whether it is unreadable (0|1)
--   7    its `origin` (see lib/states/dead_letters.lua), or ""
--   8    the envelope, or "" without `with_envelope`
--   9    the envelope's size
--   10   the ordering key, or ""
--   11   its order entry if it still has one, or ""
--   12   the id of the message ahead of that order entry, or ""
function pages.dead_letter_row(message, with_envelope)
  local order_entry = queue.uses_ordering and message.ticket
    and order_entries.blocked_score(message.ticket)
    and message.ticket
  return {
    message.entry, message.id or "", tonumber(message.attempt) or 0, message.owner or "",
    message.reason or "", message.unreadable == "1" and 1 or 0, message.origin or "",
    with_envelope and message.envelope or "", #message.envelope,
    queue.uses_ordering and ordering_key_of(message.envelope) or "", order_entry or "",
    order_entries.id_of(order_entry and order_entries.predecessor(order_entry) or ""),
  }
end

return pages
