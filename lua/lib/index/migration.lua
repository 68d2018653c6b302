-- Gives records to the messages that a queue of format 1 or 2 holds, a bounded step at a time. It
-- also rebuilds an index that was lost. The queue stays in use, since every move indexes a message.
--
-- `queue.INDEXED` in the hash `ids` has "PART CURSOR", or "all" once every part is done.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local envelope = require("lib.format.envelope")
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local is_allowed = require("lib.util.is_allowed")
local dead_letters = require("lib.states.dead_letters")
local queue = require("lib.queue")

local keys = queue.keys
local migration = {}

local STEP = 500 -- messages
local HASHES = { claimed = "claims", delayed = "waiting", followers = "followers" }
local NEXT_PART = {
  pending = "claimed", claimed = "delayed", delayed = "followers", followers = "failed",
  failed = "quarantine", quarantine = "all",
}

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
    local message = dead_letters.read(keys[part], "(" .. (cursor:match("^%d+%-%d+$") or "0-0"), "+", 1)[1]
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
      local renumber_pending = require("lib.index.renumber_pending")
      cursor = renumber_pending(cursor, STEP)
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
