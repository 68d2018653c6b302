-- A queue with no `meta` is new, or has lost that key. Its other keys tell which is the case.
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

-- Whether a queue with no version has a key that no script writes without also writing the version.
-- The journal is an exception: a purge of Utopia's lists writes only the journal and its size.
function lost_meta.is_evident(keys)
  return has(keys.ids, "hash") or has(keys.claims, "hash") or has(keys.waiting, "hash")
    or has(keys.settled, "zset") or has(keys.failed, "stream") or has(keys.quarantine, "stream")
    or has(keys.journal, "stream") and not redis.call("HGET", keys.meta, "journal_bytes")
    or #lost_meta.features(keys) > 0
end

return lost_meta
