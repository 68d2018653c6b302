-- Stores dead letters. Failed messages are in the stream `failed`, and quarantined messages in the
-- stream `quarantine`.
local index = require("lib.index.index")
local queue = require("lib.queue")

local dead_letters = {}

-- Returns the field names and values of the message's stream entry, as arguments for XADD.
local function stream_fields(message)
  return "envelope", message.envelope or "", "id", message.id or "",
    "attempt", message.attempt or 0, "owner", message.owner or "",
    "reason", message.reason, "unreadable", message.unreadable and 1 or 0,
    unpack(message.ticket and { "ticket", message.ticket } or {})
end

-- Adds a message with a `reason` to `part`, which is "failed" or "quarantine", and updates the
-- index.
--
-- A stream entry's id is the time of the failure. An imported, moved or edited message brings its
-- earlier id in `message.entry`. Redis accepts that id only if it is later than the stream's last.
-- Otherwise the entry gets a new id, and keeps the earlier id in the field `origin`.
function dead_letters.add(part, message)
  local stream = queue.redis_keys[part]
  local entry_id = message.entry
    and redis.pcall("XADD", stream, message.entry, stream_fields(message))
  if not entry_id then
    entry_id = redis.call("XADD", stream, "*", stream_fields(message))
  elseif type(entry_id) ~= "string" then
    entry_id = redis.call("XADD", stream, "*", "origin", message.entry, stream_fields(message))
  end
  index.move_messages({ message }, part, { entry_id })
end

-- Returns up to `count` entries in the XRANGE range from `from` to `to`. Each is a table of its
-- stored fields, with its id as `entry`.
function dead_letters.read(stream, from, to, count)
  local messages = redis.call("XRANGE", stream, from, to, "COUNT", count)
  for n, stream_entry in ipairs(messages) do
    local message = { envelope = "" }
    local flat = stream_entry[2]
    for i = 1, #flat, 2 do
      message[flat[i]] = flat[i + 1]
    end
    message.entry = stream_entry[1]
    messages[n] = message
  end
  return messages
end

return dead_letters
