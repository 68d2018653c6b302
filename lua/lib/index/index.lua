-- Writes the index, which says for each id where its messages are. Every script that moves a
-- message calls this module, and no other module writes a message's location.
-- lib/index/index_record.lua describes a record, and lib/index/lookup.lua reads the index.
--
-- The records are in the hash `ids`. The index's four counters and `queue.MIGRATION_FIELD` are in
-- the same hash, so that they cannot outlive a loss of the records.
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

local ids_key = queue.redis_keys.ids
local index = {
  BACK_FIELD = "\0qctl:back", -- how many numbers were allocated for pushes to the back of pending
  FRONT_FIELD = "\0qctl:front", -- the same for pushes to the front
  PENDING_FIELD = "\0qctl:listed", -- how many locations in pending the records name
  UNNAMED_FIELD = "\0qctl:unnamed", -- how many records have no fingerprint
  FIRST_FRONT = -1e12, -- the numbers for pushes to the front count down from here
  pushed_back = 0, -- how many messages this script has pushed to the back
  pushed_front = 0, -- and to the front
}

-- How a record's line begins, for each part.
local LINE_STARTS = {
  pending = "\np", followers = "\nb", delayed = "\nd", claimed = "\nc", failed = "\nf",
  quarantine = "\nq", ended = "\n=",
}

-- Changes one of the index's counters. Returns the new value, or nil if `change` is 0 or the
-- counter is corrupt.
function index.add_to_counter(field, change)
  return change ~= 0 and tonumber(redis.pcall("HINCRBY", ids_key, field, change)) or nil
end

-- Returns a number for each of `count` messages that are about to be pushed to pending. The numbers
-- keep the list in ascending order from front to back.
function index.allocate_numbers(count, to_front)
  queue.write_version()
  local field = to_front and index.FRONT_FIELD or index.BACK_FIELD
  local before = (index.add_to_counter(field, count) or count) - count
  local numbers = {}
  local counter = to_front and "pushed_front" or "pushed_back"
  for i = 1, count do
    numbers[i] = to_front and index.FIRST_FRONT - before - i or before + i
  end
  index[counter] = index[counter] + count
  return numbers
end

-- Records that up to 1,000 messages have moved from the part `from` to the part `to`.
--   from         nil for messages that had no location in this queue
--   old_handles  parallel to `ids`; nil if `from` is "pending" or nil
--   to           a part, or "ended"
--   new_handles  parallel to `ids`; for "ended", one final state for all, such as "done"
-- With `wants_numbers`, returns the numbers that the messages had in pending. Leaves the new value
-- of the counter PENDING_FIELD in `index.pending_count`.
function index.move_ids(ids, from, old_handles, to, new_handles, wants_numbers)
  if #ids == 0 then
    return {}
  end
  queue.write_version()
  local records = redis.call("HMGET", ids_key, unpack(ids))
  local find = string.find
  local from_start = LINE_STARTS[from]
  local to_start = LINE_STARTS[to]
  local final_state = to == "ended" and new_handles
  local changed_records = {}
  local fields = { nil, nil }
  local deleted = nil
  local numbers = wants_numbers and {}
  local field_count, pending_change, unnamed_change = 0, 0, 0
  local batch_counts = queue.uses_batches and require("lib.batches.batch_counts")
  -- The old records that took the fast path. A claim changes no count of a batch.
  local simple_records = batch_counts and not (from == "pending" and to == "claimed") and {}
  for i = 1, #ids do
    local id = ids[i]
    local old_record = changed_records[id] -- an id can occur twice, and `false` means deleted
    if old_record == nil then
      old_record = records[i]
    end
    local line_end = old_record and from and find(old_record, "\n", 1, true)
    local new_record = nil -- `false` or nil deletes the record
    local had_number = from == "pending"
    -- The fast path avoids parsing. The usual record has one location: the one being left.
    if line_end and not numbers and find(old_record, from_start, line_end, true) == line_end
      and not find(old_record, "\n", line_end + 1, true)
      and (had_number or find(old_record, old_handles[i], line_end + 2, true)) then
      -- A record with an empty first line is deleted when its message ends.
      new_record = not (final_state and line_end == 1)
        and old_record:sub(1, line_end - 1) .. to_start .. (final_state or new_handles[i])
      if simple_records then
        simple_records[#simple_records + 1] = old_record
      end
    elseif id ~= "" then
      local index_record = require("lib.index.index_record")
      new_record, had_number = index_record.move(old_record,
        from_start, old_handles and old_handles[i], to_start, final_state or new_handles[i])
      if numbers and had_number then
        numbers[#numbers + 1] = had_number
      end
      if new_record and not old_record then
        unnamed_change = unnamed_change + 1
      elseif batch_counts and new_record then
        batch_counts.move({ old_record }, old_record, new_record)
      end
    else
      had_number = false
    end
    if new_record then
      fields[field_count + 1], fields[field_count + 2] = id, new_record
      field_count = field_count + 2
    elseif old_record and id ~= "" then
      deleted = deleted or {}
      unnamed_change = unnamed_change - 1
      deleted[#deleted + 1] = id
    end
    changed_records[id] = new_record or false
    if new_record and to == "pending" then
      pending_change = pending_change + 1
    end
    if had_number then
      pending_change = pending_change - 1
    end
  end
  bounds.call_chunked("HSET", ids_key, fields)
  if deleted then
    bounds.call_chunked("HDEL", ids_key, deleted)
  end
  index.pending_count = index.add_to_counter(index.PENDING_FIELD, pending_change)
    or index.pending_count
  index.add_to_counter(index.UNNAMED_FIELD, unnamed_change)
  if simple_records and #simple_records > 0 then
    batch_counts.move(simple_records, from_start, to_start .. (final_state or ""))
  end
  if batch_counts then
    batch_counts.save_changes()
  end
  if (final_state or to == "failed" or to == "quarantine") and queue.has_waiters() then
    local waiters = require("lib.history.waiters")
    waiters.wake(ids, final_state or to)
  end
  return numbers
end

-- Returns the handle as a record stores it. An order entry ends with the id, which the id's own
-- record need not repeat.
local function stored_handle(part, handle, id)
  return part == "followers" and handle:sub(1, -#id - 1) or handle
end

-- Like `move_ids`, for message tables. Each message has an `id`, and the `part` and `handle` of the
-- location that it leaves, if any. All must leave the same part. `handles` are the new handles, or
-- for "ended" the final state. A message with a `first_line` gets a new record that begins with
-- that line.
function index.move_messages(messages, to, handles)
  local from = messages[1].part
  local ids = {}
  local old_handles = {}
  local new_handles = {}
  local created = {}
  local to_start = LINE_STARTS[to]
  local unnamed_change = 0
  for i, message in ipairs(messages) do
    local id = message.id or ""
    local first_line = message.first_line
    local handle = to ~= "ended" and stored_handle(to, handles[i], id)
    if first_line then
      local filled = #created
      created[filled + 1], created[filled + 2] = id, first_line .. to_start .. handle
      unnamed_change = unnamed_change + (first_line == "" and 1 or 0)
    else
      local n = #ids + 1
      ids[n] = id
      old_handles[n] = stored_handle(from, message.handle, id)
      new_handles[n] = handle
    end
  end
  if #created > 0 then
    queue.write_version()
    bounds.call_chunked("HSET", ids_key, created)
    local pending_change = to == "pending" and #created / 2 or 0
    index.pending_count = index.add_to_counter(index.PENDING_FIELD, pending_change)
      or index.pending_count
    index.add_to_counter(index.UNNAMED_FIELD, unnamed_change)
  end
  -- A pending message with a handle was found by its depth, so it may leave the middle of the list.
  local leaves_gaps = from == "pending" and messages[1].handle ~= nil
  local numbers = index.move_ids(ids, from, from ~= "pending" and old_handles or nil, to,
    to == "ended" and handles or new_handles, leaves_gaps)
  if leaves_gaps then
    local pending_numbers = require("lib.index.pending_numbers")
    pending_numbers.add_gaps(numbers)
  end
end

-- Replaces the first line of an existing record, and keeps its other lines.
function index.set_first_line(id, record_text, first_line)
  local line_end = record_text:find("\n", 1, true) or #record_text + 1
  redis.call("HSET", ids_key, id, first_line .. record_text:sub(line_end))
  index.add_to_counter(index.UNNAMED_FIELD,
    (first_line == "" and 1 or 0) - (line_end == 1 and 1 or 0))
end

-- Whether every message outside the pending list has its record. If not, lib/index/migration.lua
-- has work to do.
function index.is_complete()
  local is_new = not (queue.stored_version or queue.has_lost_meta)
  local is_old = queue.stored_version and queue.stored_version ~= queue.FORMAT
  return is_new or not is_old and redis.call("HGET", ids_key, queue.MIGRATION_FIELD) == "all"
end

return index
