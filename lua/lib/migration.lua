-- Gives records to the messages that a queue of format 1 or 2 holds, a bounded step at a time. It
-- also rebuilds an index that was lost. The queue stays in use, since every move indexes a message.
--
-- `queue.INDEXED` in the hash `ids` has "PART CURSOR", or "all" once every part is done.
local bounds = require("lib.bounds")
local claims = require("lib.claims")
local envelope = require("lib.envelope")
local index = require("lib.index")
local index_record = require("lib.index_record")
local is_allowed = require("lib.is_allowed")
local lists = require("lib.lists")
local parked = require("lib.parked")
local positions = require("lib.positions")
local queue = require("lib.queue")

local keys = queue.keys
local migration = {}

local STEP = 500 -- messages
local HASHES = { claimed = "claims", delayed = "waiting", followers = "followers" }
local NEXT_PART = {
  pending = "claimed", claimed = "delayed", delayed = "followers", followers = "failed",
  failed = "quarantine", quarantine = "all",
}

-- A worker's least rights lack LRANGE, so that worker reads one entry at a time, and fewer of them.
local function read_towards_front(depth, count, length)
  if depth >= 0 and is_allowed("LRANGE", keys.pending, "1", "0") then
    return lists.read(keys.pending, depth, count, -1)
  end
  local entries = {}
  while #entries < math.min(count, depth + 1) and (#entries == 0 or not lists.is_spent()) do
    entries[#entries + 1] = lists.entry(keys.pending, depth - #entries, length)
  end
  return entries
end

-- Numbers the whole list anew, from its back to its front, with a range that the first step
-- reserves. The cursor is the next number, the number below that range, and the last id so far.
local function number_pending(cursor)
  local length = redis.call("LLEN", keys.pending)
  local number, floor, last_id = cursor:match("^(%d+) (%d+) (.*)$")
  local depth, is_guess = length - 1, false
  if number then
    number, floor = tonumber(number), tonumber(floor)
    local last_depth = positions.find(last_id, number + 1)
    is_guess = not last_depth -- that message has left, or is unreadable
    depth = last_depth and last_depth - 1 or length - 1 - positions.behind(number)
  else
    number = index.count(index.BACK, length) or 0
    floor = number - length
  end
  local entries = read_towards_front(depth, math.min(STEP, number - floor), length)
  local first, new, renumbered = number, { ids = {}, numbers = {} }, { ids = {}, numbers = {} }
  for _, text in ipairs(entries) do
    local id = envelope.read(text)
    local old = positions.number_of(id)
    if not (is_guess and old and old > number) then
      local batch = old and old <= floor and renumbered or new
      table.insert(batch.ids, id or "")
      table.insert(batch.numbers, number)
      number, last_id = number - 1, id or ""
    end
  end
  index.move(renumbered.ids, "pending", nil, "pending", renumbered.numbers)
  index.move(new.ids, nil, nil, "pending", new.numbers)
  local has_more = number < first and number > floor and #entries <= depth
  return has_more and number .. " " .. floor .. " " .. last_id
end

local function add_if_missing(part, handle, id)
  for _, place in ipairs(index_record.parse(redis.call("HGET", keys.ids, id or "")).places) do
    if place.part == part and (place.handle == handle or place.handle .. id == handle) then
      return
    end
  end
  index.put({ { id = id } }, part, { handle })
end

local function index_hash(part, cursor)
  local count, bytes = 0, 0
  cursor = cursor:match("^%d+$") or "0"
  repeat -- HSCAN brings the envelopes along, so it is asked for few at a time
    local page = redis.call("HSCAN", keys[HASHES[part]], cursor, "COUNT", 8)
    for i = 1, #page[2], 2 do
      local handle, value = page[2][i], page[2][i + 1]
      if part ~= "claimed" then
        add_if_missing(part, handle, envelope.read(value))
      elseif handle:sub(-#claims.ENVELOPE) ~= claims.ENVELOPE then
        add_if_missing(part, handle, (claims.parse(value) or {}).id)
      end
      bytes = bytes + #value
    end
    cursor, count = page[1], count + 8
  until cursor == "0" or count >= STEP or bytes >= bounds.BYTES
  return cursor ~= "0" and cursor
end

local function index_stream(part, cursor)
  local bytes = 0
  for _ = 1, STEP do
    local message = parked.read(keys[part], "(" .. (cursor:match("^%d+%-%d+$") or "0-0"), "+", 1)[1]
    if not message then
      return false
    end
    add_if_missing(part, message.entry, message.id)
    cursor, bytes = message.entry, bytes + #message.envelope
    if bytes >= bounds.BYTES then
      break
    end
  end
  return cursor
end

-- Returns whether another step would get further. A worker's least rights do not include reading
-- the failed and quarantined messages, so such a worker leaves those to an operator's drain.
function migration.step()
  if index.is_complete() then
    return false
  end
  queue.stamp()
  local part, cursor = (redis.call("HGET", keys.ids, queue.INDEXED) or ""):match("^(%l+) (.*)$")
  if not NEXT_PART[part] then
    part, cursor = "pending", ""
  end
  repeat
    local key = keys[HASHES[part] or part] -- nil for followers, on a queue without ordering keys
    local is_empty = not key or redis.call("TYPE", key).ok == "none"
    if is_empty then
      cursor = false
    elseif part == "pending" then
      cursor = number_pending(cursor)
    elseif HASHES[part] then
      cursor = index_hash(part, cursor)
    elseif is_allowed("XRANGE", key, "0-1", "0-1") then
      cursor = index_stream(part, cursor)
    else
      return false
    end
    if not cursor then
      part, cursor = NEXT_PART[part], ""
    end
    redis.call("HSET", keys.ids, queue.INDEXED, part == "all" and part or part .. " " .. cursor)
  until part == "all" or not is_empty
  return part ~= "all"
end

return migration
