-- What a publish answers for an id that has a record. Nothing here writes.
local pending_front = require("lib.index.pending_front")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local is_allowed = require("lib.util.is_allowed")
local ordering_key_of = require("lib.format.ordering_key_of")
local lookup = require("lib.index.lookup")
local queue = require("lib.queue")

local keys = queue.keys
local deduplicate = {}

-- A producer's least rights include no reading of messages. Such a producer trusts the record.
deduplicate.may_read = is_allowed("LLEN", keys.pending) and is_allowed("HEXISTS", keys.claims, "")
  and is_allowed("XRANGE", keys.failed, "0-1", "0-1")

-- As `status` names them.
deduplicate.STATES = {
  pending = "pending", followers = "pending", delayed = "delayed", claimed = "claimed",
  failed = "failed", quarantine = "quarantined", done = "done", cancelled = "cancelled",
  purged = "purged",
}

-- Reading a message is costly, so the record is trusted unless there is a reason to `doubt` it.
local function is_there(id, place, doubt)
  if place.part == "pending" then
    doubt = pending_front.is_past(id, tonumber(place.handle) or 0) and index.is_complete()
  elseif place.part == "claimed" or place.part == "delayed" then
    local part = place.part == "claimed" and "claims" or "waiting"
    queue.need(part)
    return redis.call("HEXISTS", keys[part], place.handle) == 1
  elseif doubt then
    queue.need("failed", "quarantine")
  end
  return not doubt or lookup.at(id, place) ~= nil
end

local function live_place(id, record, doubt)
  for _, place in ipairs(record.places) do
    if not deduplicate.may_read or is_there(id, place, doubt) then
      return place
    end
  end
end

-- For a message that was not published here under its id, and so has no fingerprint.
local function has_same_content(id, place, text)
  local message = deduplicate.may_read and lookup.at(id, place)
  local old = message and (message.envelope
    or redis.call("HGET", keys.claims, message.handle .. ":envelope"))
  local payload = text:match(',("encoding":"%w+","payload":{"data":".*)}$')
    or text:match(',("payload":.*)}$')
  return old and ordering_key_of(old) == ordering_key_of(text) and old:find(payload, 1, true) ~= nil
end

local function ending_of(id, record)
  local ending = #record.places == 0 and record.ending
  if not record.ending and #record.places == 0 and queue.tracks then -- it ended in format 2
    local outcomes = require("lib.history.outcomes")
    ending = (outcomes.read(id) or {}).state
  end
  return deduplicate.STATES[(ending or ""):match("^%l*")] or "gone"
end

-- Returns "existing" or "conflict", and the state of the id's message ("" if that is unknown).
-- Returns nil and the parsed record if the id is free again.
function deduplicate.judge(id, stored, fingerprint, text, retention)
  local record = index_record.parse(stored)
  local is_over = record.head == "" or id_retention.is_expired(stored, retention)
  local place = live_place(id, record, is_over)
  if is_over and not place then
    return nil, record
  end
  local is_same = record.head:match("^(%S+) %d+$") == fingerprint
    or record.head == "" and has_same_content(id, place, text)
  local state = place and deduplicate.STATES[place.part]
    or not deduplicate.is_unindexed(stored) and ending_of(id, record) or ""
  return is_same and "existing" or "conflict", state
end

-- Whether this is a record of format 1 or 2, whose message the migration may have yet to reach.
function deduplicate.is_unindexed(stored)
  return not stored:find("\n", 1, true) and not index.is_complete()
end

return deduplicate
