-- Finds a message again that a listing has shown, and takes it out of its place.
--
-- A part is "pending", "followers", "delayed", "claimed", "failed" or "quarantine". The handle of a
-- message there is its envelope, its ticket, its token, its receipt or its entry id.
local bounds = require("lib.bounds")
local claims = require("lib.claims")
local delayed = require("lib.delayed")
local lists = require("lib.lists")
local parked = require("lib.parked")
local queue = require("lib.queue")

local keys = queue.keys
local places = {}

-- A message that is not pending, or nil. That of a claim comes without its envelope.
function places.read(part, handle)
  local message
  if part == "delayed" then
    local text = redis.call("HGET", keys.waiting, handle)
    message = text and { envelope = text }
  elseif part == "followers" then
    local text = queue.orders and redis.call("HGET", keys.followers, handle)
    message = text and { envelope = text, ticket = handle }
  elseif part == "claimed" then
    message = redis.call("HEXISTS", keys.claims, handle .. claims.ENVELOPE) == 1
      and (claims.parse(redis.call("HGET", keys.claims, handle)) or {})
  else
    message = parked.read(keys[part], handle, handle, 1)[1]
    if message then
      message.is_parked, message.unreadable = true, message.unreadable == "1"
      message.entry, message.reason = message.origin or handle, message.reason or ""
      message.attempt = tonumber(message.attempt)
    end
  end
  if message then
    message.handle = handle
    return message
  end
end

-- Returns a function that finds these envelopes, of which the first and the last were read at these
-- depths. Others can only have brought them closer together. Without both of those two, all count
-- as gone.
function places.pending_reader(envelopes, first, last)
  local bytes = bounds.BYTES
  for _, text in ipairs(envelopes) do
    bytes = bytes + #text
  end
  local depth, step = lists.locate(keys.pending, envelopes[#envelopes], last), -1
  if not depth then
    depth, step = first < last and lists.locate(keys.pending, envelopes[1], first), 1
  end
  local entries = depth and lists.read(keys.pending, depth, last - first + 1, step, bytes)
  local find = lists.finder(entries or {}, depth, step)
  return function(_, text)
    local found = find(text)
    return found and { envelope = text, handle = found }
  end
end

function places.remove(part, messages)
  local handles = {}
  for i, message in ipairs(messages) do
    handles[i] = message.handle
  end
  if part == "pending" then
    lists.remove(keys.pending, handles)
  elseif part == "delayed" then
    delayed.remove(handles)
  elseif part == "followers" then
    bounds.call("HDEL", keys.followers, handles)
  elseif part == "claimed" then
    claims.remove(handles)
  else
    bounds.call("XDEL", keys[part], handles)
  end
end

return places
