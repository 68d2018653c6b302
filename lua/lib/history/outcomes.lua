-- Stores the outcomes of tracked messages, which `qctl wait` and `qctl status` read.
--
-- The hash `outcomes` has a JSON record under state:ID, and the result under result:ID. The
-- record's `state` is "open" while the message can still run. The sorted set `ended` orders the
-- records for pruning: an id's score is the time when its message ended, or +inf while the record
-- is open. A dead letter has no score, so its record stays for as long as the message does.
--
-- An import, a move or another client can add a second message with the same id. So an open record
-- counts its `copies`, and the last copy to end decides the outcome.
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local outcomes = {}

local MAX_TOTAL_BYTES = 64 * 1024 * 1024
local RECORD_BYTES = 300 -- the estimated size, without the id, the reason and the result
local IS_DEAD_LETTER = { failed = true, quarantined = true }
local STATE_AFTER_EVENT = {
  acked = "done", cancelled = "cancelled", purged = "purged", moved = "moving",
  failed = "failed", quarantined = "quarantined",
}

-- Returns whether the queue tracks all its messages, the outcome retention in ms (a day by
-- default), and the total bytes of the ended records.
function outcomes.settings()
  local stored = redis.call("HMGET", redis_keys.meta, "track", "outcome_retention", "outcome_bytes")
  return stored[1] == "1", tonumber(stored[2]) or 86400000, tonumber(stored[3]) or 0
end

-- Returns the id's record, or nil if there is none. A corrupt record reads as the state "gone".
function outcomes.read(id)
  local stored = redis.call("HGET", redis_keys.outcomes, "state:" .. id)
  if stored then
    local ok, record = pcall(cjson.decode, stored)
    return ok and type(record) == "table" and record.state and record or { state = "gone" }
  end
end

local function save(id, record)
  redis.call("HSET", redis_keys.outcomes, "state:" .. id, cjson.encode(record))
end

local function add_to_total_bytes(change)
  if change ~= 0 then
    redis.pcall("HINCRBY", redis_keys.meta, "outcome_bytes", change)
  end
end

-- `old` is the id's current record, or nil.
local function delete_record(id, old)
  if old then
    redis.call("HDEL", redis_keys.outcomes, "state:" .. id, "result:" .. id)
    add_to_total_bytes(-(old.bytes or 0))
  end
end

local function bytes_without_result(id, record)
  return RECORD_BYTES + 3 * #id + #(record.reason or "") + #(record.result_error or "")
end

-- Stores `record` and any `result` in place of the `old` record, and updates `ended` and the total
-- bytes.
local function replace_record(id, old, record, result)
  delete_record(id, old)
  record.at = clock.ms_text
  if record.state == "open" then
    redis.call("ZADD", redis_keys.ended, "+inf", id)
  elseif IS_DEAD_LETTER[record.state] or record.state == "moving" then
    redis.call("ZREM", redis_keys.ended, id)
  else
    record.bytes = bytes_without_result(id, record) + #(result or "")
    redis.call("ZADD", redis_keys.ended, clock.ms_text, id)
    add_to_total_bytes(record.bytes)
  end
  save(id, record)
  if result then
    redis.call("HSET", redis_keys.outcomes, "result:" .. id, result)
  end
end

-- Call this when a message with this id enters the queue. It opens a record for a tracked message.
-- For an untracked message it deletes any ended record, so that the message does not inherit an
-- earlier outcome.
function outcomes.open(id, is_tracked)
  local old = outcomes.read(id)
  local copies = old and old.state == "open" and old.copies or 0
  if is_tracked or copies > 0 then
    replace_record(id, old, { state = "open", copies = copies + 1 })
  else
    delete_record(id, old)
  end
end

-- Deletes a result to make room. The record stays, and moves to the end of the pruning order, so
-- that a `wait` can say why the result is gone.
local function drop_result(id, record)
  local old_bytes = record.bytes
  record.truncated = nil
  record.result_error = "the result was dropped, since a queue keeps at most 64 MiB of results"
  record.bytes = bytes_without_result(id, record)
  redis.call("HDEL", redis_keys.outcomes, "result:" .. id)
  redis.call("ZADD", redis_keys.ended, clock.ms_text, id)
  add_to_total_bytes(record.bytes - old_bytes)
  save(id, record)
end

-- Prunes up to `count` of the oldest records, while they are expired or the queue is over its byte
-- limit. Returns whether more may be left to prune.
function outcomes.prune(count)
  for _ = 1, count do
    local _, retention, bytes = outcomes.settings()
    local id, score = unpack(redis.call("ZRANGE", redis_keys.ended, 0, 0, "WITHSCORES"))
    if not id or tonumber(score) == math.huge then
      -- No ended record is left, so the total must be 0.
      add_to_total_bytes(-bytes)
      return false
    elseif bytes <= MAX_TOTAL_BYTES and score + retention > clock.ms then
      return false
    end
    local record = outcomes.read(id)
    local has_large_result = record and (record.bytes or 0) > 2 * bytes_without_result(id, record)
    if has_large_result and score + retention > clock.ms then
      drop_result(id, record)
    else
      delete_record(id, record)
      redis.call("ZREM", redis_keys.ended, id)
    end
  end
  return true
end

-- Updates the outcomes of `messages` after an event of the journal, or after "acked". An acked
-- message may have a `result`, a `result_error` or `is_truncated`. Returns the ids whose outcome
-- was stored.
function outcomes.apply_event(event, messages, reason)
  local stored_ids = {}
  local state = STATE_AFTER_EVENT[event]
  local tracks_all = outcomes.settings()
  for _, message in ipairs((state or event == "retried") and messages or {}) do
    local id = message.id or ""
    local old = outcomes.read(id)
    local is_tracked = id ~= "" and (old or tracks_all)
    -- Without a state the event is "retried", which reopens the record of a dead letter.
    if not state then
      if is_tracked and message.is_parked then
        outcomes.open(id, true)
      end
    elseif old and not message.is_parked and (old.copies or 0) > 1 then
      old.copies = old.copies - 1
      save(id, old)
    elseif is_tracked and not (old and message.is_parked and not IS_DEAD_LETTER[old.state]) then
      replace_record(id, old, {
        state = state, attempt = tonumber(message.attempt), owner = message.owner, reason = reason,
        to = message.to, truncated = message.is_truncated, result_error = message.result_error,
        receipt = message.lease and not message.replacement and message.handle or nil,
      }, message.result)
      stored_ids[#stored_ids + 1] = id
    end
  end
  outcomes.prune(#messages + 5)
  return stored_ids
end

-- Creates the record of a message that an import or a move has put in this part of the queue.
function outcomes.adopt(part, message, is_tracked)
  outcomes.open(message.id, is_tracked)
  if part == "failed" or part == "quarantine" then
    local identity = { id = message.id, attempt = message.attempt, owner = message.owner }
    outcomes.apply_event(part == "failed" and part or "quarantined", { identity }, message.reason)
  end
end

-- Ends the record of a message that has left this queue, if the record is in `expected_state`.
-- Returns true if it was.
function outcomes.close(id, expected_state, new_state)
  local old = outcomes.read(id)
  if old and old.state == expected_state then
    replace_record(id, old, { state = new_state, to = old.to, reason = old.reason })
    return true
  end
end

return outcomes
