-- The failed and quarantine streams.
local parked = {}

local function fields(message)
  return "envelope", message.envelope or "", "id", message.id or "",
    "attempt", message.attempt or 0, "owner", message.owner or "",
    "reason", message.reason, "unreadable", message.unreadable and 1 or 0
end

-- An entry's id is the time of the failure. A message that brings its own keeps it: as its id, if
-- that is later than the stream's last, and otherwise as its `origin`.
function parked.add(key, message)
  if not message.entry then
    redis.call("XADD", key, "*", fields(message))
  elseif type(redis.pcall("XADD", key, message.entry, fields(message))) ~= "string" then
    redis.call("XADD", key, "*", "origin", message.entry, fields(message))
  end
end

-- The first entry from `from` to `to` as a table of its fields, or nil.
function parked.first(key, from, to)
  local found = redis.call("XRANGE", key, from, to, "COUNT", 1)[1]
  if not found then
    return nil
  end
  local message = { envelope = "" }
  for i = 1, #found[2], 2 do
    message[found[2][i]] = found[2][i + 1]
  end
  message.entry = found[1]
  return message
end

return parked
