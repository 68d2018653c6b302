-- What the scripts that list messages share. `ids` is a set to look for, or nil for all.
local claims = require("lib.claims")
local clock = require("lib.clock")
local envelope = require("lib.envelope")
local queue = require("lib.queue")
local ranks = require("lib.ranks")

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

-- `row(member, score)` gives a row or nil, and the bytes that it read. Returns the rows, the score
-- and the member to go on after, how many members were read, and whether more follow (0|1).
local function of_sorted_set(key, score, member, count, most_bytes, row)
  local page, rows, read, bytes = ranks.after(key, score, member, count + 1), {}, 0, 0
  while read < count and page[2 * read + 1] and bytes < most_bytes do
    read = read + 1
    member, score = page[2 * read - 1], page[2 * read]
    local found, size = row(member, score)
    rows[#rows + 1], bytes = found or nil, bytes + size
  end
  return { rows, score, member, read, page[2 * read + 1] and 1 or 0 }
end

-- A row is token, score and envelope ("" if it is gone).
function pages.delayed(score, token, count, most_bytes, ids)
  return of_sorted_set(keys.delayed, score, token, count, most_bytes, function(member, due)
    local text = redis.call("HGET", keys.waiting, member) or ""
    return (not ids or ids[envelope.read(text) or ""]) and { member, due, text }, #text
  end)
end

-- A row is receipt, score, id, attempt, owner, envelope and its size. `owner` is "" for any.
function pages.claim(receipt, deadline, ids, owner, with_envelope)
  local claim = claims.parse(redis.call("HGET", keys.claims, receipt))
    or { id = "", attempt = 0, owner = "" }
  local is_owners = owner == "" or (claim.owner .. ":"):sub(1, #owner + 1) == owner .. ":"
  if not is_owners or ids and not ids[claim.id] then
    return nil, 0
  end
  local text = with_envelope and claims.envelope(receipt) or ""
  local size = redis.call("HSTRLEN", keys.claims, receipt .. claims.ENVELOPE)
  return { receipt, deadline, claim.id, claim.attempt, claim.owner, text, size }, #text
end

function pages.claims(score, receipt, count, most_bytes, ids, owner, with_envelopes)
  return of_sorted_set(keys.leases, score, receipt, count, most_bytes, function(member, deadline)
    return pages.claim(member, deadline, ids, owner, with_envelopes)
  end)
end

return pages
