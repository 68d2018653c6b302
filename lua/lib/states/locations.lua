-- Finds a message again that a listing has shown, and takes it out of its place.
--
-- A part is "pending", "followers", "delayed", "claimed", "failed" or "quarantine". The handle of a
-- message there is its depth, its ticket, its token, its receipt or its entry id. A message is a
-- table with its `part`, `handle`, `id`, `attempt` and `envelope`, and more in some parts.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local delayed = require("lib.states.delayed")
local envelope = require("lib.format.envelope")
local lists = require("lib.util.lists")
local dead_letters = require("lib.states.dead_letters")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

local keys = queue.keys
local locations = {}

-- A message that only its envelope describes.
function locations.waiting(part, handle, text)
  local id, spent = envelope.read(text)
  return {
    part = part, handle = handle, envelope = text, id = id or "", attempt = id and spent + 1 or 0,
    ticket = part == "followers" and handle or nil,
  }
end

-- A message that is not pending, or nil. That of a claim comes without its envelope.
function locations.read(part, handle)
  local message
  if part == "delayed" or part == "followers" then
    local hash = part == "delayed" and keys.waiting or keys.followers
    local text = hash and redis.call("HGET", hash, handle)
    return text and locations.waiting(part, handle, text) or nil
  elseif part == "claimed" then
    if redis.call("HEXISTS", keys.claims, handle .. claims.ENVELOPE) == 1 then
      message = claims.parse(redis.call("HGET", keys.claims, handle))
        or locations.waiting(part, handle, claims.envelope(handle))
    end
  else
    message = dead_letters.read(keys[part], handle, handle, 1)[1]
    if message then
      message.is_parked, message.unreadable = true, message.unreadable == "1"
      message.entry, message.reason = message.origin or handle, message.reason or ""
      message.id, message.attempt = message.id or "", tonumber(message.attempt)
    end
  end
  if message then
    message.part, message.handle = part, handle
    return message
  end
end

-- The depth of an envelope that was read at `depth`, or nil. With `may_scan`, an envelope that the
-- index does not lead to is looked for in the whole list.
local function depth_of(text, depth, may_scan)
  if lists.entry(keys.pending, depth) == text then
    return depth
  end
  local id = envelope.read(text)
  local number = pending_numbers.number_of(id)
  if number then
    local found, stored = pending_numbers.find(id, number)
    if found then
      return stored == text and found or may_scan and lists.locate(keys.pending, text, depth) or nil
    end
  end
  return may_scan and lists.locate(keys.pending, text, depth)
    or depth < bounds.COUNT and lists.near_front(keys.pending, text, depth) or nil
end

-- Envelopes that were read close together are looked for in one stretch of the list. Others can
-- only have brought them closer together.
local function stretch_finder(texts, depths)
  local count, bytes = depths[#depths] - depths[1] + 1, bounds.BYTES
  if count > bounds.COUNT then
    return lists.finder({}, 0)
  end
  for _, text in ipairs(texts) do
    bytes = bytes + #text
  end
  local depth, step = depth_of(texts[#texts], depths[#depths], true), -1
  if not depth and count > 1 then
    depth, step = depth_of(texts[1], depths[1], true), 1
  end
  local entries = depth and lists.read(keys.pending, depth, count, step, bytes)
  return lists.finder(entries or {}, depth, step)
end

-- Reads the messages that ARGV names from `first` on, and gives false for each that is gone. A
-- pending message is named by its envelope and the depth at which it was read, front first. Any
-- other is named by its handle and "", or the SHA-1 of the envelope that a claim must still have.
function locations.read_all(part, first)
  local names, details, messages, is_taken = {}, {}, {}, {}
  for i = first, #ARGV, 2 do
    names[#names + 1], details[#names + 1] = ARGV[i], part == "pending" and tonumber(ARGV[i + 1])
      or ARGV[i + 1]
  end
  local find = part == "pending" and stretch_finder(names, details)
  for n, name in ipairs(names) do
    local message
    if find then
      local depth = find(name) or depth_of(name, details[n])
      message = depth and locations.waiting(part, depth, name)
    else
      message = locations.read(part, name)
      message = (details[n] == "" or details[n] == redis.sha1hex(claims.envelope(name) or ""))
        and message
    end
    messages[n] = message and not is_taken[message.handle] and message or false
    is_taken[message and message.handle or ""] = true
  end
  return messages
end

-- The index must know already where the messages have gone.
function locations.remove(part, messages)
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

return locations
