-- Tells a queue whose `meta` was deleted or evicted from a new queue, by its other keys.
local lost_meta = {}

local function has(key, kind)
  return redis.call("TYPE", key).ok == kind
end

-- The features whose keys exist.
function lost_meta.features(keys)
  local found = { has(keys.outcomes, "hash") and "track" or nil }
  if has(KEYS[17], "zset") or has(KEYS[18], "hash") then -- tickets and followers
    found[#found + 1] = "order"
  end
  return found
end

-- For a queue with no version: whether it has a key that is only ever written together with one.
-- A purge of Utopia's lists writes the journal and its size, and no version.
function lost_meta.is_evident(keys)
  return has(keys.ids, "hash") or has(keys.claims, "hash") or has(keys.waiting, "hash")
    or has(keys.settled, "zset") or has(keys.failed, "stream") or has(keys.quarantine, "stream")
    or has(keys.journal, "stream") and not redis.call("HGET", keys.meta, "journal_bytes")
    or #lost_meta.features(keys) > 0
end

return lost_meta
