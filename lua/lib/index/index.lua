-- The index by id. Every script that moves a message tells this module, and no other module writes
-- a message's place. lib/index/index_record.lua describes a record, and lib/index/lookup.lua reads the index.
--
-- The records are in the hash `ids`. So are the index's own five fields, which are then lost
-- together with the records. `queue.INDEXED` is the fifth.
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

local hash = queue.keys.ids
local index = {
  BACK = "\0qctl:back", -- how many numbers the pushes to the back of pending have drawn
  FRONT = "\0qctl:front", -- the same for pushes to the front
  LISTED = "\0qctl:listed", -- how many places in pending the records name
  UNNAMED = "\0qctl:unnamed", -- how many records have no fingerprint
  FIRST_FRONT = -1e12, -- the numbers of pushes to the front count down from here
  drawn_back = 0, drawn_front = 0, -- by this script
}

local MARKS = {
  pending = "\np", followers = "\nb", delayed = "\nd", claimed = "\nc", failed = "\nf",
  quarantine = "\nq", ended = "\n=",
}

function index.count(field, change)
  return change ~= 0 and tonumber(redis.pcall("HINCRBY", hash, field, change)) or nil
end

-- Numbers for messages that are about to be pushed. They keep the list sorted from front to back.
function index.draw_numbers(count, front)
  queue.stamp()
  local before = (index.count(front and index.FRONT or index.BACK, count) or count) - count
  local numbers, counter = {}, front and "drawn_front" or "drawn_back"
  for i = 1, count do
    numbers[i] = front and index.FIRST_FRONT - before - i or before + i
  end
  index[counter] = index[counter] + count
  return numbers
end

-- Moves up to 1,000 messages from one part to another. `from` is nil for messages that had no place
-- in this queue, and `old_handles` is nil for pending ones. For `to` = "ended", `new_handles` is
-- one ending for all. Returns the numbers that the messages had in pending, if `wants_numbers`.
function index.move(ids, from, old_handles, to, new_handles, wants_numbers)
  if #ids == 0 then
    return {}
  end
  queue.stamp()
  local stored = redis.call("HMGET", hash, unpack(ids))
  local find, from_mark, to_mark = string.find, MARKS[from], MARKS[to]
  local ending = to == "ended" and new_handles
  local changed, fields, deleted, numbers = {}, { nil, nil }, nil, wants_numbers and {}
  local last, listed, unnamed = 0, 0, 0
  for i = 1, #ids do
    local id, old = ids[i], changed[ids[i]]
    old = old == nil and stored[i] or old
    -- The usual record has a single place, which is the place that the message leaves.
    local at, new, had_number = old and from and find(old, "\n", 1, true), nil, from == "pending"
    if at and not numbers and find(old, from_mark, at, true) == at
      and not find(old, "\n", at + 1, true)
      and (had_number or find(old, old_handles[i], at + 2, true)) then
      new = not (ending and at == 1) and old:sub(1, at - 1) .. to_mark .. (ending or new_handles[i])
    elseif id ~= "" then
      local record = require("lib.index.index_record")
      new, had_number = record.move(old, from_mark, old_handles and old_handles[i], to_mark,
        ending or new_handles[i])
      if numbers and had_number then
        numbers[#numbers + 1] = had_number
      end
      unnamed = unnamed + (new and not old and 1 or 0)
    else
      had_number = false
    end
    if new then
      fields[last + 1], fields[last + 2], last = id, new, last + 2
    elseif old and id ~= "" then
      deleted, unnamed = deleted or {}, unnamed - 1
      deleted[#deleted + 1] = id
    end
    changed[id] = new or false
    listed = listed + (new and to == "pending" and 1 or 0) - (had_number and 1 or 0)
  end
  bounds.call("HSET", hash, fields)
  if deleted then
    bounds.call("HDEL", hash, deleted)
  end
  index.listed = index.count(index.LISTED, listed) or index.listed
  index.count(index.UNNAMED, unnamed)
  if (ending or to == "failed" or to == "quarantine") and queue.has_waiters() then
    local waiters = require("lib.history.waiters")
    waiters.wake(ids, ending or to)
  end
  return numbers
end

-- A ticket ends with the id, which its record need not repeat.
local function handle_of(part, handle, id)
  return part == "followers" and handle:sub(1, -#id - 1) or handle
end

-- As `move`, for messages that have an `id`, and the `part` and `handle` of any place that they
-- leave. All leave the same part. A message with a `head` gets a new record with that head.
function index.put(messages, to, handles)
  local from, ids, old_handles, new_handles = messages[1].part, {}, {}, {}
  local created, to_mark, unnamed = {}, MARKS[to], 0
  for i, message in ipairs(messages) do
    local id, head = message.id or "", message.head
    local handle = to ~= "ended" and handle_of(to, handles[i], id)
    if head then
      local last = #created
      created[last + 1], created[last + 2] = id, head .. to_mark .. handle
      unnamed = unnamed + (head == "" and 1 or 0)
    else
      local n = #ids + 1
      ids[n], old_handles[n], new_handles[n] = id, handle_of(from, message.handle, id), handle
    end
  end
  if #created > 0 then
    queue.stamp()
    bounds.call("HSET", hash, created)
    index.listed = index.count(index.LISTED, to == "pending" and #created / 2 or 0) or index.listed
    index.count(index.UNNAMED, unnamed)
  end
  local leaves_gaps = from == "pending" and messages[1].handle ~= nil
  local numbers = index.move(ids, from, from ~= "pending" and old_handles or nil, to,
    to == "ended" and handles or new_handles, leaves_gaps)
  if leaves_gaps then
    local pending_numbers = require("lib.index.pending_numbers")
    pending_numbers.add_gaps(numbers)
  end
end

-- Replaces the head of a record that exists, and keeps its places.
function index.set_head(id, stored, head)
  local at = stored:find("\n", 1, true) or #stored + 1
  redis.call("HSET", hash, id, head .. stored:sub(at))
  index.count(index.UNNAMED, at == 1 and -1 or 0)
end

-- Whether every message outside the pending list has its record. lib/index/migration.lua sees to that.
function index.is_complete()
  local is_new = not (queue.is_stamped or queue.has_lost_meta)
  local is_old = queue.is_stamped and queue.is_stamped ~= queue.FORMAT
  return is_new or not is_old and redis.call("HGET", hash, queue.INDEXED) == "all"
end

return index
