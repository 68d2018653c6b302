-- The features that a queue has used: "track", "order", "limit" and "batch". The field `features`
-- of `meta` lists them. Scripts skip the work of unused features, and refuse a queue with a feature
-- that they do not know.
--
-- The functions take `queue` (lib/queue.lua) as an argument, because that module requires this one.
local features = {}

-- Checks the types of a feature's Redis keys, and writes nothing. Returns the name of the field of
-- `queue` that says whether the feature is on, or nil for an unknown feature.
function features.check(queue, name)
  local redis_keys = queue.redis_keys
  if name == "track" then
    queue.check_key_type(redis_keys.outcomes, "hash")
    queue.check_key_type(redis_keys.ended, "zset")
    return "uses_tracking"
  elseif name == "order" then
    -- These Redis keys are named only here, because a larger table would slow every script.
    redis_keys.tickets = KEYS[17]
    redis_keys.followers = KEYS[18]
    redis_keys.blocked = KEYS[19]
    queue.check_key_type(redis_keys.tickets, "zset")
    queue.check_key_type(redis_keys.followers, "hash")
    queue.check_key_type(redis_keys.blocked, "zset")
    return "uses_ordering"
  elseif name == "limit" then
    return "uses_limits"
  elseif name == "batch" then
    -- Any script that ends a message may complete a batch. qctl/connection/store.py recognizes this
    -- refusal, and sends the script again with the full list of KEYS.
    if not redis_keys.batches then
      queue.refuse("the script needs all Redis keys. Nothing was changed. Upgrade qctl.")
    end
    queue.check_key_type(redis_keys.batches, "hash")
    queue.check_key_type(redis_keys.completions, "zset")
    queue.check_key_type(redis_keys.outbox, "hash")
    queue.check_key_type(redis_keys.routes, "zset")
    return "uses_batches"
  elseif name == "hand-on" then -- only queues from format 2 list this feature
    return "uses_hand_on"
  end
  return nil
end

-- Turns a feature on, unless it is on already.
function features.enable(queue, name)
  local flag = features.check(queue, name)
  if not queue[flag] then
    queue.write_version()
    queue.features = (queue.features and queue.features .. "," or "") .. name
    redis.call("HSET", queue.redis_keys.meta, "features", queue.features)
    queue[flag] = true
  end
end

-- Returns the feature that this value of a policy field turns on, or nil.
function features.needed_by(field, value)
  return value ~= "0" and (field == "track" and "track"
    or (field == "max_running" or field == "rate") and "limit") or nil
end

-- Sets the feature flags of `queue`, and refuses an unknown version or feature. `version` and
-- `feature_names` are the values in `meta`.
--
-- A queue without a version is new, or has lost `meta`. In the second case the features are
-- inferred from the Redis keys that exist, so that no successor is left waiting for ever.
function features.open(queue, version, feature_names)
  if version == "1" then
    return
  elseif not version then
    local lost_meta = require("lib.maintenance.lost_meta")
    queue.has_lost_meta = lost_meta.was_lost(queue.redis_keys)
    feature_names = queue.has_lost_meta
      and table.concat(lost_meta.features_in_use(queue.redis_keys), ",") or ""
    if feature_names == "" then
      return
    end
    version = queue.FORMAT
  end
  -- An unknown version is treated as the unknown feature "?".
  local is_known_version = version == "2" or version == queue.FORMAT
  for name in (is_known_version and feature_names or "?"):gmatch("[^,]+") do
    local flag = features.check(queue, name)
    if not flag then
      queue.refuse("this queue is stored in format version " .. version:sub(1, 20)
        .. (feature_names and " with " .. feature_names:sub(1, 80) or "")
        .. ", newer than or unknown to this qctl. Nothing was changed. Upgrade qctl.")
    end
    queue[flag] = true
  end
  queue.features = feature_names
end

return features
