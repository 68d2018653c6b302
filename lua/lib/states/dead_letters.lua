-- The failed and quarantine streams.
local index = require("lib.index.index")
local queue = require("lib.queue")

local dead_letters = {}

local function fields(message)
  return "envelope", message.envelope or "", "id", message.id or "",
    "attempt", message.attempt or 0, "owner", message.owner or "",
    "reason", message.reason, "unreadable", message.unreadable and 1 or 0,
    unpack(message.ticket and { "ticket", message.ticket } or {})
end

-- An entry's id is the time of the failure. A message that brings its own keeps it: as its id, if
-- that is later than the stream's last, and otherwise as its `origin`.
function dead_letters.add(part, message)
  local key = queue.keys[part]
  local entry = message.entry and redis.pcall("XADD", key, message.entry, fields(message))
  if not entry then
    entry = redis.call("XADD", key, "*", fields(message))
  elseif type(entry) ~= "string" then
    entry = redis.call("XADD", key, "*", "origin", message.entry, fields(message))
  end
  index.put({ message }, part, { entry })
end

-- Up to `count` entries from `from` to `to`, each as a table of its fields.
function dead_letters.read(key, from, to, count)
  local messages = redis.call("XRANGE", key, from, to, "COUNT", count)
  for n, found in ipairs(messages) do
    local message, flat = { envelope = "" }, found[2]
    for i = 1, #flat, 2 do
      message[flat[i]] = flat[i + 1]
    end
    message.entry = found[1]
    messages[n] = message
  end
  return messages
end

return dead_letters
