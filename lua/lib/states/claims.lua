-- Stores claims. The hash `claims` has a claim's header under RECEIPT, and its envelope under
-- RECEIPT:envelope. They are separate so that a renewal and an ack never read the envelope. The
-- sorted set `leases` scores each receipt by its deadline.
--
-- A header is:
--
--   [+DUE,FRONT,]DEADLINE \t LEASE \t ATTEMPT \t OWNER [\31 ORDERING_KEY] \t ID
--
-- Times are in ms. Without a lease, DEADLINE and LEASE are 0. The id comes last, because another
-- producer's id may contain any byte. The prefix +DUE,FRONT, marks a message that was replaced
-- during its claim (see lib/produce/replace.lua).
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local claims = { ENVELOPE_SUFFIX = ":envelope", KEY_SEPARATOR = "\31" }

-- Returns a header up to and including the owner. `deadline` and `lease` are strings of digits.
function claims.header_start(deadline, lease, attempt, owner)
  return string.format("%s\t%s\t%d\t", deadline, lease, attempt) .. owner
end

-- Returns the header's fields as a table, or nil if the header is missing or corrupt.
-- `replaced_prefix` is "" unless the message was replaced. In that case `replacement` has the `due`
-- time and the `front` flag of its next run.
function claims.parse(header)
  local FIELDS = "^(%d+)\t(%d+)\t(%d+)\t([^\t\31]*)\31?([^\t]*)\t(.*)$"
  local replaced_prefix, due, front = (header or ""):match("^(%+(%d+),([01]),)")
  local deadline, lease, attempt, owner, ordering_key, id =
    (header or ""):match(FIELDS, replaced_prefix and #replaced_prefix + 1 or 1)
  return deadline and {
    deadline = deadline, lease = lease, attempt = tonumber(attempt), owner = owner, id = id,
    ordering_key = ordering_key ~= "" and ordering_key or nil,
    replaced_prefix = replaced_prefix or "",
    replacement = due and { due = tonumber(due), front = front == "1" },
    part = nil, handle = nil, envelope = nil, -- room for what most callers add
  }
end

-- Returns only the owner and the id of a header, which is faster than `parse`.
function claims.owner_and_id(header)
  return (header or ""):match("^[%d+,]+\t%d+\t%d+\t([^\t\31]*)[^\t]*\t(.*)$")
end

-- Stores a claim's new envelope, and marks its header with the due time and the priority of the
-- next run.
function claims.mark_replaced(claim, envelope_text, due, to_front)
  local stored = redis.call("HGET", redis_keys.claims, claim.handle) or ""
  local header = stored:sub(#(claim.replaced_prefix or "") + 1)
  redis.call("HSET", redis_keys.claims, claim.handle .. claims.ENVELOPE_SUFFIX, envelope_text,
    claim.handle, string.format("+%.0f,%d,", due, to_front and 1 or 0) .. header)
end

-- Returns the score in `leases` for a deadline, which is a string of digits. A claim without a
-- lease gets +inf.
function claims.lease_score(deadline)
  return deadline:find("^0+$") and "+inf" or deadline
end

-- Returns a header for each receipt, or false where the claim does not exist.
function claims.read_headers(receipts)
  return #receipts > 0 and redis.call("HMGET", redis_keys.claims, unpack(receipts)) or {}
end

function claims.read_envelope(receipt)
  return redis.call("HGET", redis_keys.claims, receipt .. claims.ENVELOPE_SUFFIX)
end

function claims.count()
  return math.ceil(redis.call("HLEN", redis_keys.claims) / 2)
end

-- Deletes the claims and their leases. The caller updates the index.
function claims.remove(receipts)
  local fields = { nil, nil }
  for i, receipt in ipairs(receipts) do
    fields[2 * i - 1], fields[2 * i] = receipt, receipt .. claims.ENVELOPE_SUFFIX
  end
  bounds.call_chunked("HDEL", redis_keys.claims, fields)
  bounds.call_chunked("ZREM", redis_keys.leases, receipts)
end

return claims
