-- Migrates a queue of format 1 or 2, by adding index records for its messages in bounded steps. The
-- same steps rebuild an index that was lost. The queue stays in use meanwhile, because every move
-- of a message also indexes that message.
--
-- The field `queue.MIGRATION_FIELD` of the hash `ids` has the progress: "PART CURSOR", or "all"
-- once every part is done.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local dead_letters = require("lib.states.dead_letters")
local envelope = require("lib.format.envelope")
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local is_allowed = require("lib.util.is_allowed")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local migration = {}

local MESSAGES_PER_STEP = 500
local HASH_OF_PART = { claimed = "claims", delayed = "waiting", followers = "followers" }
local NEXT_PART = {
  pending = "claimed", claimed = "delayed", delayed = "followers", followers = "failed",
  failed = "quarantine", quarantine = "all",
}

-- Adds this location to the id's record, unless the record has it already.
local function add_if_missing(part, handle, id)
  local record = index_record.parse(redis.call("HGET", redis_keys.ids, id or ""))
  for _, location in ipairs(record.locations) do
    if location.part == part and (location.handle == handle or location.handle .. id == handle) then
      return
    end
  end
  index.move_messages({ { id = id } }, part, { handle })
end

-- Indexes some messages of a part that is stored in a hash. Returns the next cursor, or false at
-- the end.
local function index_hash(part, cursor)
  local count, bytes = 0, 0
  cursor = cursor:match("^%d+$") or "0"
  -- HSCAN also returns the envelopes, which may be large, so each call asks for only a few.
  repeat
    local page = redis.call("HSCAN", redis_keys[HASH_OF_PART[part]], cursor, "COUNT", 8)
    for i = 1, #page[2], 2 do
      local handle = page[2][i]
      local value = page[2][i + 1]
      if part ~= "claimed" then
        add_if_missing(part, handle, envelope.read(value))
      elseif handle:sub(-#claims.ENVELOPE_SUFFIX) ~= claims.ENVELOPE_SUFFIX then
        add_if_missing(part, handle, (claims.parse(value) or {}).id)
      end
      bytes = bytes + #value
    end
    cursor = page[1]
    count = count + 8
  until cursor == "0" or count >= MESSAGES_PER_STEP or bytes >= bounds.BYTES
  return cursor ~= "0" and cursor
end

-- Indexes some failed or quarantined messages. Returns the next cursor, or false at the end.
local function index_stream(part, cursor)
  local bytes = 0
  for _ = 1, MESSAGES_PER_STEP do
    local after = "(" .. (cursor:match("^%d+%-%d+$") or "0-0")
    local message = dead_letters.read(redis_keys[part], after, "+", 1)[1]
    if not message then
      return false
    end
    add_if_missing(part, message.entry, message.id)
    cursor = message.entry
    bytes = bytes + #message.envelope
    if bytes >= bounds.BYTES then
      break
    end
  end
  return cursor
end

-- Takes one step. Returns whether another step would get further. A worker with minimal ACL
-- permissions may not read dead letters, so it leaves those parts to an operator's `qctl drain`.
function migration.step()
  if index.is_complete() then
    return false
  end
  queue.write_version()
  local progress = redis.call("HGET", redis_keys.ids, queue.MIGRATION_FIELD) or ""
  local part, cursor = progress:match("^(%l+) (.*)$")
  if not NEXT_PART[part] then
    part = "pending"
    cursor = ""
  end
  repeat
    -- The Redis key is nil for "followers" on a queue that has never used ordering keys.
    local redis_key = redis_keys[HASH_OF_PART[part] or part]
    local is_empty = not redis_key or redis.call("TYPE", redis_key).ok == "none"
    if is_empty then
      cursor = false
    elseif part == "pending" then
      local renumber_pending = require("lib.index.renumber_pending")
      cursor = renumber_pending(cursor, MESSAGES_PER_STEP)
    elseif HASH_OF_PART[part] then
      cursor = index_hash(part, cursor)
    elseif is_allowed("XRANGE", redis_key, "0-1", "0-1") then
      cursor = index_stream(part, cursor)
    else
      return false
    end
    if not cursor then
      part = NEXT_PART[part]
      cursor = ""
    end
    redis.call("HSET", redis_keys.ids, queue.MIGRATION_FIELD,
      part == "all" and part or part .. " " .. cursor)
  until part == "all" or not is_empty
  return part ~= "all"
end

return migration
