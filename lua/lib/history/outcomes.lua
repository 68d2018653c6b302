-- What became of tracked messages. The hash `outcomes` has a record under state:ID, and the result
-- under result:ID. `ended` scores each record by when it ended, to prune by, and an open one by
-- +inf. That of a failed or quarantined message has no score, and stays as long as the message.
--
-- An import, a move or another client can bring a second message with the same id. So an open
-- record counts its `copies`, and the last of them to end decides.
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local keys = queue.keys
local outcomes = {}

local MOST_BYTES = 64 * 1024 * 1024
local RECORD_BYTES = 300 -- beside its id, its reason and its result
local IS_PARKED = { failed = true, quarantined = true }
local STATE_AFTER = {
  acked = "done", cancelled = "cancelled", purged = "purged", moved = "moving",
  failed = "failed", quarantined = "quarantined",
}

-- Whether all messages are tracked, the retention in ms, and the bytes of the ended records.
function outcomes.settings()
  local stored = redis.call("HMGET", keys.meta, "track", "outcome_retention", "outcome_bytes")
  return stored[1] == "1", tonumber(stored[2]) or 86400000, tonumber(stored[3]) or 0
end

function outcomes.read(id)
  local stored = redis.call("HGET", keys.outcomes, "state:" .. id)
  if stored then
    local ok, record = pcall(cjson.decode, stored)
    return ok and type(record) == "table" and record.state and record or { state = "gone" }
  end
end

local function save(id, record)
  redis.call("HSET", keys.outcomes, "state:" .. id, cjson.encode(record))
end

local function count_bytes(change)
  if change ~= 0 then
    redis.pcall("HINCRBY", keys.meta, "outcome_bytes", change)
  end
end

local function forget(id, old)
  if old then
    redis.call("HDEL", keys.outcomes, "state:" .. id, "result:" .. id)
    count_bytes(-(old.bytes or 0))
  end
end

local function bytes_without_result(id, record)
  return RECORD_BYTES + 3 * #id + #(record.reason or "") + #(record.result_error or "")
end

local function replace(id, old, record, result)
  forget(id, old)
  record.at = clock.now
  if record.state == "open" then
    redis.call("ZADD", keys.ended, "+inf", id)
  elseif IS_PARKED[record.state] or record.state == "moving" then
    redis.call("ZREM", keys.ended, id)
  else
    record.bytes = bytes_without_result(id, record) + #(result or "")
    redis.call("ZADD", keys.ended, clock.now, id)
    count_bytes(record.bytes)
  end
  save(id, record)
  if result then
    redis.call("HSET", keys.outcomes, "result:" .. id, result)
  end
end

-- A message with this id is about to wait. Untracked, it must not inherit an earlier outcome.
function outcomes.begin(id, is_tracked)
  local old = outcomes.read(id)
  local copies = old and old.state == "open" and old.copies or 0
  if is_tracked or copies > 0 then
    replace(id, old, { state = "open", copies = copies + 1 })
  else
    forget(id, old)
  end
end

-- Makes room, but keeps the record for another turn, so that a wait can say what has happened.
local function drop_result(id, record)
  local before = record.bytes
  record.truncated = nil
  record.result_error = "the result was dropped, since a queue keeps at most 64 MiB of results"
  record.bytes = bytes_without_result(id, record)
  redis.call("HDEL", keys.outcomes, "result:" .. id)
  redis.call("ZADD", keys.ended, clock.now, id)
  count_bytes(record.bytes - before)
  save(id, record)
end

-- Returns whether more may be due.
function outcomes.prune(count)
  for _ = 1, count do
    local _, retention, bytes = outcomes.settings()
    local id, score = unpack(redis.call("ZRANGE", keys.ended, 0, 0, "WITHSCORES"))
    if not id or tonumber(score) == math.huge then
      count_bytes(-bytes)
      return false
    elseif bytes <= MOST_BYTES and score + retention > clock.ms then
      return false
    end
    local record = outcomes.read(id)
    local has_large_result = record and (record.bytes or 0) > 2 * bytes_without_result(id, record)
    if has_large_result and score + retention > clock.ms then
      drop_result(id, record)
    else
      forget(id, record)
      redis.call("ZREM", keys.ended, id)
    end
  end
  return true
end

-- Notes an event of the journal, or "acked". A message that is done may bring its `result`.
-- Returns the ids whose outcome it has stored.
function outcomes.follow(event, messages, reason)
  local stored, state, tracks_all = {}, STATE_AFTER[event], outcomes.settings()
  for _, message in ipairs((state or event == "retried") and messages or {}) do
    local id = message.id or ""
    local old = outcomes.read(id)
    local is_tracked = id ~= "" and (old or tracks_all)
    if not state then
      if is_tracked and message.is_parked then
        outcomes.begin(id, true)
      end
    elseif old and not message.is_parked and (old.copies or 0) > 1 then
      old.copies = old.copies - 1
      save(id, old)
    elseif is_tracked and not (old and message.is_parked and not IS_PARKED[old.state]) then
      replace(id, old, {
        state = state, attempt = tonumber(message.attempt), owner = message.owner, reason = reason,
        to = message.to, truncated = message.is_truncated, result_error = message.result_error,
        receipt = message.lease and not message.replacement and message.handle or nil,
      }, message.result)
      stored[#stored + 1] = id
    end
  end
  outcomes.prune(#messages + 5)
  return stored
end

-- A message has come from elsewhere into this part of the queue.
function outcomes.adopt(part, message, is_tracked)
  outcomes.begin(message.id, is_tracked)
  if part == "failed" or part == "quarantine" then
    local own = { id = message.id, attempt = message.attempt, owner = message.owner }
    outcomes.follow(part == "failed" and part or "quarantined", { own }, message.reason)
  end
end

-- Ends the record of a message that is in the `from` state, and has left this queue.
function outcomes.close(id, from, state)
  local old = outcomes.read(id)
  if old and old.state == from then
    replace(id, old, { state = state, to = old.to, reason = old.reason })
    return true
  end
end

return outcomes
