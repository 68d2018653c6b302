-- Tells a new queue from a queue that has lost its `meta` hash, by looking at the other Redis keys.
local lost_meta = {}

local function has_type(redis_key, key_type)
  return redis.call("TYPE", redis_key).ok == key_type
end

-- Returns the names of the features whose Redis keys exist.
function lost_meta.features_in_use(redis_keys)
  local found = { has_type(redis_keys.outcomes, "hash") and "track" or nil }
  if has_type(KEYS[17], "zset") or has_type(KEYS[18], "hash") then -- `tickets`, `followers`
    found[#found + 1] = "order"
  end
  -- The field is `queue.BATCH_FIELD`. Not every script gets the Redis key `batches`.
  if type(redis.pcall("HGET", redis_keys.ids, "\0qctl:batches")) == "string" then
    found[#found + 1] = "batch"
  end
  return found
end

-- Call this for a queue without a version. Returns whether the queue has a Redis key that no script
-- writes without also writing the version.
--
-- The journal is a special case: a purge of the PHP workers' lists writes only the journal and
-- `journal_bytes`. So a journal counts only if `journal_bytes` is missing too.
function lost_meta.was_lost(redis_keys)
  return has_type(redis_keys.ids, "hash")
    or has_type(redis_keys.claims, "hash")
    or has_type(redis_keys.waiting, "hash")
    or has_type(redis_keys.settled, "zset")
    or has_type(redis_keys.failed, "stream")
    or has_type(redis_keys.quarantine, "stream")
    or (has_type(redis_keys.journal, "stream")
      and not redis.call("HGET", redis_keys.meta, "journal_bytes"))
    or #lost_meta.features_in_use(redis_keys) > 0
end

return lost_meta
