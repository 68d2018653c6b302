-- Claims. The hash `claims` holds a header under RECEIPT and the envelope under RECEIPT:envelope,
-- so that renew and ack never read a body. `leases` scores each receipt by its deadline.
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

local keys = queue.keys
local claims = { ENVELOPE = ":envelope" }

-- Times are milliseconds, as digits; without a lease both are 0. Next come "\31" and the key, if it
-- has one. A tab and the id come last, because another producer's id may hold any byte. The header
-- of a message that was replaced during its claim begins with "+DUE,FRONT,"; see lib/produce/replace.lua.
function claims.header_start(deadline, lease, attempt, owner)
  return string.format("%s\t%s\t%d\t", deadline, lease, attempt) .. owner
end

-- Returns nil for a header that is missing or corrupt. `mark` is "" or that beginning.
function claims.parse(header)
  local mark = header and header:match("^%+%d+,[01],") or ""
  local deadline, lease, attempt, owner, key, id =
    (header or ""):match("^(%d+)\t(%d+)\t(%d+)\t([^\t\31]*)\31?([^\t]*)\t(.*)$", #mark + 1)
  local due, front = mark:match("(%d+),(%d)")
  return deadline and {
    deadline = deadline, lease = lease, attempt = tonumber(attempt), owner = owner, id = id,
    key = key ~= "" and key or nil, mark = mark,
    replacement = due and { due = tonumber(due), front = front == "1" },
  }
end

-- Just the owner and the id, which is quicker.
function claims.holder(header)
  return (header or ""):match("^[%d+,]+\t%d+\t%d+\t([^\t\31]*)[^\t]*\t(.*)$")
end

function claims.replace(claim, text, due, front)
  local header = (redis.call("HGET", keys.claims, claim.handle) or ""):sub(#(claim.mark or "") + 1)
  redis.call("HSET", keys.claims, claim.handle .. claims.ENVELOPE, text,
    claim.handle, string.format("+%.0f,%d,", due, front and 1 or 0) .. header)
end

function claims.score(deadline)
  return deadline:find("^0+$") and "+inf" or deadline
end

function claims.headers(receipts)
  return #receipts > 0 and redis.call("HMGET", keys.claims, unpack(receipts)) or {}
end

function claims.envelope(receipt)
  return redis.call("HGET", keys.claims, receipt .. claims.ENVELOPE)
end

function claims.total()
  return math.ceil(redis.call("HLEN", keys.claims) / 2)
end

function claims.remove(receipts)
  local fields = { nil, nil }
  for i, receipt in ipairs(receipts) do
    fields[2 * i - 1], fields[2 * i] = receipt, receipt .. claims.ENVELOPE
  end
  bounds.call("HDEL", keys.claims, fields)
  bounds.call("ZREM", keys.leases, receipts)
end

return claims
