-- Decides what a publish answers for an id that already has a record. Nothing here writes.
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local is_allowed = require("lib.util.is_allowed")
local lookup = require("lib.index.lookup")
local ordering_key_of = require("lib.format.ordering_key_of")
local pending_front = require("lib.index.pending_front")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local deduplicate = {}

-- A producer with minimal ACL permissions may not read messages, and so has to trust the record.
deduplicate.may_read_messages = is_allowed("LLEN", redis_keys.pending)
  and is_allowed("HEXISTS", redis_keys.claims, "")
  and is_allowed("XRANGE", redis_keys.failed, "0-1", "0-1")

-- For each part and each final state, the name that `qctl status` uses.
deduplicate.STATES = {
  pending = "pending", followers = "pending", delayed = "delayed", claimed = "claimed",
  failed = "failed", quarantine = "quarantined", done = "done", cancelled = "cancelled",
  purged = "purged",
}

-- Whether the message is still at this location. Reading a whole message is costly. So a dead
-- letter or a successor is read only with `must_verify`, and a pending message only if consumers
-- seem to have passed it.
local function is_at_location(id, location, must_verify)
  if location.part == "pending" then
    must_verify = pending_front.was_consumed(id, tonumber(location.handle) or 0)
      and index.is_complete()
  elseif location.part == "claimed" or location.part == "delayed" then
    local key_name = location.part == "claimed" and "claims" or "waiting"
    queue.check_types(key_name)
    return redis.call("HEXISTS", redis_keys[key_name], location.handle) == 1
  elseif must_verify then
    queue.check_types("failed", "quarantine")
  end
  return not must_verify or lookup.read_location(id, location) ~= nil
end

-- Returns the first location of the record that still has its message, or nil.
local function find_live_location(id, record, must_verify)
  for _, location in ipairs(record.locations) do
    if not deduplicate.may_read_messages or is_at_location(id, location, must_verify) then
      return location
    end
  end
end

-- Compares the payload and the ordering key of the stored message with those of the new envelope.
-- This is for a stored message that was not published here under its id, and so has no fingerprint.
local function has_same_content(id, location, envelope_text)
  local message = deduplicate.may_read_messages and lookup.read_location(id, location)
  local old_envelope = message and (message.envelope
    or redis.call("HGET", redis_keys.claims, message.handle .. ":envelope"))
  local payload = envelope_text:match(',("encoding":"%w+","payload":{"data":".*)}$')
    or envelope_text:match(',("payload":.*)}$')
  return old_envelope and ordering_key_of(old_envelope) == ordering_key_of(envelope_text)
    and old_envelope:find(payload, 1, true) ~= nil
end

-- Returns how the id's message has ended, or "gone" if that is unknown.
local function final_state_of(id, record)
  local final_state = #record.locations == 0 and record.final_state
  -- A message that ended in format 2 has no final state in its record, but may have an outcome.
  if not record.final_state and #record.locations == 0 and queue.uses_tracking then
    local outcomes = require("lib.history.outcomes")
    final_state = (outcomes.read(id) or {}).state
  end
  return deduplicate.STATES[(final_state or ""):match("^%l*")] or "gone"
end

-- Returns the state of the id's message. `record_text` may be false.
function deduplicate.state_of(id, record_text)
  local record = index_record.parse(record_text)
  local location = find_live_location(id, record, false)
  return location and deduplicate.STATES[location.part] or final_state_of(id, record)
end

-- Checks a new message against the id's record. Returns "existing" or "conflict", and the state of
-- the id's message ("" if that is unknown). If the id is free to be used again, returns nil and the
-- parsed record.
function deduplicate.check(id, record_text, fingerprint, envelope_text, retention_ms)
  local record = index_record.parse(record_text)
  local is_expired = record.first_line == "" or id_retention.is_expired(record_text, retention_ms)
  local location = find_live_location(id, record, is_expired)
  if is_expired and not location then
    return nil, record
  end
  local is_same = record.first_line:match("^(%S+) %d+") == fingerprint
    or record.first_line == "" and has_same_content(id, location, envelope_text)
  local state = location and deduplicate.STATES[location.part]
    or not deduplicate.is_unindexed(record_text) and final_state_of(id, record) or ""
  return is_same and "existing" or "conflict", state
end

-- Whether this is a record of format 1 or 2 whose message the migration may not have reached yet.
function deduplicate.is_unindexed(record_text)
  return not record_text:find("\n", 1, true) and not index.is_complete()
end

return deduplicate
