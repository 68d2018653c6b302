-- Reads a message at a known location, and removes messages from their locations.
--
-- A location is a *part* of the queue, and a *handle* that identifies the message in that part:
--   "pending"               its depth in the list, where 0 is the front
--   "followers"             its order entry, for a successor
--   "delayed"               its token
--   "claimed"               its receipt
--   "failed", "quarantine"  its stream entry's id
--
-- A message is a table with its `part`, `handle`, `id`, `attempt` and `envelope`. A successor also
-- has its order entry as `ticket`. A claim has the fields of `claims.parse`. A dead letter has the
-- fields of its stream entry, and `is_parked` is true.
--
-- A move stores these tables in the outbox, so the field names are part of the stored format.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local dead_letters = require("lib.states.dead_letters")
local delayed = require("lib.states.delayed")
local envelope = require("lib.format.envelope")
local lists = require("lib.util.lists")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local locations = {}

-- Returns the message table for a pending or delayed message or a successor, where only the
-- envelope is stored. An unreadable envelope gives the id "" and the attempt 0.
function locations.from_envelope(part, handle, envelope_text)
  local id, attempts_spent = envelope.read(envelope_text)
  return {
    part = part, handle = handle, envelope = envelope_text, id = id or "",
    attempt = id and attempts_spent + 1 or 0,
    ticket = part == "followers" and handle or nil,
  }
end

-- Returns the message at a location outside the pending list, or nil. A claim normally comes
-- without its envelope.
function locations.read(part, handle)
  local message
  if part == "delayed" or part == "followers" then
    local hash = part == "delayed" and redis_keys.waiting or redis_keys.followers
    local envelope_text = hash and redis.call("HGET", hash, handle)
    return envelope_text and locations.from_envelope(part, handle, envelope_text) or nil
  elseif part == "claimed" then
    if redis.call("HEXISTS", redis_keys.claims, handle .. claims.ENVELOPE_SUFFIX) == 1 then
      message = claims.parse(redis.call("HGET", redis_keys.claims, handle))
        or locations.from_envelope(part, handle, claims.read_envelope(handle))
    end
  else
    message = dead_letters.read(redis_keys[part], handle, handle, 1)[1]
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

-- Returns the current depth of an envelope that the caller has read at `depth`, or nil. With
-- `may_scan`, the whole list is searched if the index does not lead to the envelope.
local function depth_of(envelope_text, depth, may_scan)
  if lists.entry_at(redis_keys.pending, depth) == envelope_text then
    return depth
  end
  local id = envelope.read(envelope_text)
  local number = pending_numbers.number_of(id)
  if number then
    local found_depth, found_envelope = pending_numbers.find(id, number)
    if found_depth then
      return found_envelope == envelope_text and found_depth
        or may_scan and lists.locate(redis_keys.pending, envelope_text, depth) or nil
    end
  end
  return may_scan and lists.locate(redis_keys.pending, envelope_text, depth)
    or depth < bounds.COUNT and lists.locate_near_front(redis_keys.pending, envelope_text, depth)
    or nil
end

-- Returns a function that gives the current depth of each of the `envelopes`, or nil. Envelopes
-- that were read close together are looked for in one range of the list, since other clients can
-- only have brought them closer together. For envelopes that were far apart, the function finds
-- nothing.
local function make_range_finder(envelopes, depths)
  local count = depths[#depths] - depths[1] + 1
  local bytes = bounds.BYTES
  if count > bounds.COUNT then
    return lists.make_finder({}, 0)
  end
  for _, envelope_text in ipairs(envelopes) do
    bytes = bytes + #envelope_text
  end
  local depth = depth_of(envelopes[#envelopes], depths[#depths], true)
  local step = -1
  if not depth and count > 1 then
    depth = depth_of(envelopes[1], depths[1], true)
    step = 1
  end
  local entries = depth and lists.read(redis_keys.pending, depth, count, step, bytes)
  return lists.make_finder(entries or {}, depth, step)
end

-- Reads the messages that ARGV names from position `first` on. Returns a list with each message, or
-- false if the message is gone or was named before. Each message is named by two values:
--   pending  its envelope, and the depth at which it was read. List the messages front first
--   claimed  its receipt, and "" or the SHA-1 that its envelope must still have
--   others   its handle, and ""
function locations.read_all(part, first)
  local names = {}
  local details = {}
  local messages = {}
  local is_used = {}
  for i = first, #ARGV, 2 do
    local n = #names + 1
    names[n] = ARGV[i]
    details[n] = part == "pending" and tonumber(ARGV[i + 1]) or ARGV[i + 1]
  end
  local find = part == "pending" and make_range_finder(names, details)
  for n, name in ipairs(names) do
    local message
    if find then
      local depth = find(name) or depth_of(name, details[n])
      message = depth and locations.from_envelope(part, depth, name)
    else
      message = locations.read(part, name)
      message = (details[n] == "" or details[n] == redis.sha1hex(claims.read_envelope(name) or ""))
        and message
    end
    messages[n] = message and not is_used[message.handle] and message or false
    is_used[message and message.handle or ""] = true
  end
  return messages
end

-- Removes the messages from `part`. Update the index with their new locations first.
function locations.remove(part, messages)
  local handles = {}
  for i, message in ipairs(messages) do
    handles[i] = message.handle
  end
  if part == "pending" then
    lists.remove(redis_keys.pending, handles)
  elseif part == "delayed" then
    delayed.remove(handles)
  elseif part == "followers" then
    bounds.call_chunked("HDEL", redis_keys.followers, handles)
  elseif part == "claimed" then
    claims.remove(handles)
  else
    bounds.call_chunked("XDEL", redis_keys[part], handles)
  end
end

return locations
