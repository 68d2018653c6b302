-- Decides how long an id's record is kept: for as long as its message lives, and until the queue's
-- id retention has passed since the publish. The current setting applies to all records, so setting
-- a retention also frees older records.
--
-- A `record_text` is a record as it is stored. lib/index/index_record.lua describes that text.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local index = require("lib.index.index")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local id_retention = {}

-- Returns the record's first line without its tag, or nil if there is no record or that line is
-- empty.
function id_retention.publish_info(record_text)
  return record_text and (record_text:match("^(%S+ %d+) [#@]") or record_text:match("^[^\n]+"))
    or nil
end

-- Returns the time of the publish, or nil if the record has none.
function id_retention.published_ms(record_text)
  return tonumber((record_text or ""):match("^%S+ (%d+)"))
end

-- Whether the record has the tag of a schedule's message. `record_text` may be false.
function id_retention.is_tick(record_text)
  return record_text and record_text:find("^%S+ %d+ @") ~= nil
end

-- Whether the retention has passed. A retention of 0 means for ever. A corrupt record never
-- expires, because a conflict is better than enqueueing an id twice.
--
-- Two kinds of record outlast the retention. A schedule deletes the records of its messages itself.
-- And a batch keeps its ids until it is complete, so that a repeated publish counts none twice.
function id_retention.is_expired(record_text, retention_ms)
  local published = retention_ms > 0 and id_retention.published_ms(record_text)
  if not published or published + retention_ms > clock.ms or id_retention.is_tick(record_text) then
    return false
  elseif queue.uses_batches then
    local batches = require("lib.batches.batches")
    return not batches.unfinished_of(record_text)
  end
  return true
end

-- Whether the record names the location of at least one message.
function id_retention.has_location(record_text)
  return record_text:find("\n[^=]") ~= nil
end

-- Returns a function `(id, number)` that says whether another client has taken that pending
-- message.
--
-- The message must be gone if the messages that were pushed after it are enough to fill the whole
-- list. That test needs only a producer's rights. If the user may read the list, the function also
-- checks the front of the list, in case the Redis key `gaps` was lost.
local function make_taken_check(pending_length)
  local pending_front = require("lib.index.pending_front")
  local is_allowed = require("lib.util.is_allowed")
  local pending_numbers = require("lib.index.pending_numbers")
  local back_count = pending_numbers.read_counter(index.BACK_FIELD)
  local front_count = pending_numbers.read_counter(index.FRONT_FIELD)
  -- If the list has only what this script has pushed, every earlier message is gone.
  local was_empty = pending_length == index.pushed_back + index.pushed_front
  local can_count = not pending_numbers.is_renumbering() and pending_numbers.may_read_gaps()
  local may_read = is_allowed("LLEN", redis_keys.pending)
    and is_allowed("LINDEX", redis_keys.pending, "0")
  pending_front.clear_cache()
  return function(id, number)
    if pending_numbers.is_front(number) then
      return was_empty and index.FIRST_FRONT - number <= front_count - index.pushed_front
    elseif was_empty then
      return number <= back_count - index.pushed_back
    end
    return can_count and pending_numbers.count_between(number, back_count) >= pending_length
      and (not may_read or pending_front.was_consumed(id, number)
        or not pending_front.read().first_number)
  end
end

-- Scans about `count` records. Deletes the expired ones, and marks as "gone" the pending messages
-- that another client has taken. `pending_length` is the length of the pending list, or nil to skip
-- the second task. Returns whether another call is likely to find more.
function id_retention.prune(retention_ms, count, pending_length)
  local indexed_count = pending_length
    and (index.pending_count or tonumber(redis.call("HGET", redis_keys.ids, index.PENDING_FIELD)))
  -- Another client has taken messages only if the index counts more of them than the list has.
  local is_taken = indexed_count and indexed_count > pending_length
    and make_taken_check(pending_length)
  if retention_ms == 0 and not is_taken then
    return false
  end
  local incremental_scan = require("lib.util.incremental_scan")
  local expired = {}
  local taken = {}
  local seen = {}
  local is_complete = index.is_complete()
  local has_finished_pass = incremental_scan("ids", count, count, function(id, record_text)
    if not id_retention.has_location(record_text) then
      -- Until the migration ends, a record of format 1 or 2 may belong to a live message.
      local has_ended = is_complete or record_text:find("\n", 1, true)
      -- The fields that begin with a zero byte are the index's counters, not records.
      if has_ended and id:byte() ~= 0 and id_retention.is_expired(record_text, retention_ms) then
        expired[#expired + 1] = id
      end
    elseif is_taken and not seen[id] and #taken < bounds.COUNT then
      local index_record = require("lib.index.index_record")
      local number = index_record.lowest_number(index_record.parse(record_text))
      if number and is_taken(id, number) then
        taken[#taken + 1] = id
      end
      seen[id] = true
    end
  end)
  bounds.call_chunked("HDEL", redis_keys.ids, expired)
  index.move_ids(taken, "pending", nil, "ended", "gone")
  return #expired + #taken > 0 or has_finished_pass
end

-- Marks every location of a parsed record as "gone". Call this when the messages are no longer at
-- those locations.
function id_retention.mark_gone(id, record)
  for _, location in ipairs(record.locations) do
    index.move_ids({ id }, location.part, { location.handle }, "ended", "gone")
  end
end

return id_retention
