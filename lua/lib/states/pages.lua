-- What the scripts that list messages share. `ids` is a set to look for, or nil for all.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local envelope = require("lib.format.envelope")
local ordering_key_of = require("lib.format.ordering_key_of")
local queue = require("lib.queue")
local sorted_sets = require("lib.util.sorted_sets")
local order_entries = require("lib.ordering.order_entries")

local keys = queue.keys
local pages = {}

-- ARGV from `first` on, as such a set.
function pages.ids(first)
  local ids = {}
  for i = first, #ARGV do
    ids[ARGV[i]] = true
  end
  return #ARGV >= first and ids or nil
end

-- The sum of some counters. With one that is not a number, it differs every time.
function pages.moves(...)
  local sum = 0
  for _, count in ipairs(redis.call("HMGET", keys.meta, ...)) do
    sum = sum + (#(count or "") < 15 and tonumber(count or 0) or tonumber(clock.stamp) % 1e12)
  end
  return sum
end

-- Of entries that were read from `depth` on, a flat list of depth and envelope.
function pages.pending(entries, depth, step, ids)
  local rows = {}
  for i, text in ipairs(entries) do
    if not ids or ids[envelope.read(text) or ""] then
      rows[#rows + 1] = depth + step * (i - 1)
      rows[#rows + 1] = text
    end
  end
  return rows
end

-- `reader(members)` returns a function of a position in them and its score, which gives a row or
-- nil, and the bytes that it read. Returns the rows, the score and the member to go on after, how
-- many members were read, and whether more follow (0|1).
local function of_sorted_set(key, score, member, count, most_bytes, reader)
  local page, members = sorted_sets.after(key, score, member, count + 1), {}
  for i = 1, math.min(count, #page / 2) do
    members[i] = page[2 * i - 1]
  end
  local row, rows, read, bytes = reader(members), {}, 0, 0
  while read < #members and bytes < most_bytes do
    read = read + 1
    member, score = members[read], page[2 * read]
    local found, size = row(read, score)
    rows[#rows + 1], bytes = found or nil, bytes + size
  end
  return { rows, score, member, read, page[2 * read + 1] and 1 or 0 }
end

-- A row is token, score and envelope ("" if it is gone).
function pages.delayed(score, token, count, most_bytes, ids)
  return of_sorted_set(keys.delayed, score, token, count, most_bytes, function(tokens)
    return function(i, due)
      local text = redis.call("HGET", keys.waiting, tokens[i]) or ""
      return (not ids or ids[envelope.read(text) or ""]) and { tokens[i], due, text }, #text
    end
  end)
end

-- A row is receipt and score; with the `detail` "headers" or "envelopes", also id, attempt, owner,
-- envelope ("" for the first), its size, the key, and the mark of a replaced message (see
-- lib/states/claims.lua). `owner` is "" for any.
function pages.claim_reader(receipts, ids, owner, detail)
  local headers, host = claims.headers(receipts), owner .. ":"
  return function(i, deadline)
    local receipt, holder, id = receipts[i], claims.holder(headers[i])
    if ids and not ids[id or ""]
      or owner ~= "" and holder ~= owner and (holder or ""):sub(1, #host) ~= host then
      return nil, 0
    elseif detail == "receipts" then
      return { receipt, deadline }, 0
    end
    local claim = claims.parse(headers[i]) or { attempt = 0 }
    local text = detail == "envelopes" and claims.envelope(receipt) or ""
    local size = redis.call("HSTRLEN", keys.claims, receipt .. claims.ENVELOPE)
    return {
      receipt, deadline, id or "", claim.attempt, holder or "", text, size, claim.key or "",
      claim.mark or "",
    }, #text
  end
end

function pages.claims(score, receipt, count, ids, owner, detail)
  return of_sorted_set(keys.leases, score, receipt, count, bounds.BYTES, function(receipts)
    return pages.claim_reader(receipts, ids, owner, detail)
  end)
end

-- A follower's row is its ticket, its envelope, and the id ahead of it ("" if that one is gone).
function pages.follower(ticket, text)
  return { ticket, text, order_entries.id(order_entries.ahead(ticket) or "") }
end

-- The row of a failed or quarantined message is entry, id, attempt, owner, reason, unreadable
-- (0|1), origin, envelope, its size, key, the ticket that it still holds and the id ahead of that.
function pages.parked(message, with_envelope)
  local ticket = queue.orders and message.ticket and order_entries.block(message.ticket)
    and message.ticket
  return {
    message.entry, message.id or "", tonumber(message.attempt) or 0, message.owner or "",
    message.reason or "", message.unreadable == "1" and 1 or 0, message.origin or "",
    with_envelope and message.envelope or "", #message.envelope,
    queue.orders and ordering_key_of(message.envelope) or "", ticket or "",
    order_entries.id(ticket and order_entries.ahead(ticket) or ""),
  }
end

return pages
