-- The features that a queue has used, which its meta hash lists. Scripts skip the work of the
-- others, and refuse a queue with a feature that they do not know.
local features = {}

-- Checks a feature's keys. Returns the field of `queue` that says if it is on, or nil if it is
-- unknown. The keys of "order" are named only here, since a larger table costs every script time.
function features.use(queue, name)
  local keys = queue.keys
  if name == "track" then
    queue.expect(keys.outcomes, "hash")
    queue.expect(keys.ended, "zset")
    return "tracks"
  elseif name == "order" then
    keys.tickets = KEYS[17]
    keys.followers = KEYS[18]
    keys.blocked = KEYS[19]
    queue.expect(keys.tickets, "zset")
    queue.expect(keys.followers, "hash")
    queue.expect(keys.blocked, "zset")
    return "orders"
  end
  return name == "limit" and "limits" or name == "hand-on" and "hands_on" or nil -- from format 2
end

function features.enable(queue, name)
  local flag = features.use(queue, name)
  if not queue[flag] then
    queue.stamp()
    queue.features = (queue.features and queue.features .. "," or "") .. name
    redis.call("HSET", queue.keys.meta, "features", queue.features)
    queue[flag] = true
  end
end

-- The feature that a setting of the policy turns on, or nil.
function features.needed_by(field, value)
  return value ~= "0" and (field == "track" and "track"
    or (field == "max_running" or field == "rate") and "limit") or nil
end

-- With no `version`, the queue is new or has lost its meta hash. Its keys then tell its features,
-- so that no message is left behind its ordering key.
function features.open(queue, version, listed)
  if version == "1" then
    return
  elseif not version then
    local lost_meta = require("lib.maintenance.lost_meta")
    queue.has_lost_meta = lost_meta.is_evident(queue.keys)
    listed = queue.has_lost_meta and table.concat(lost_meta.features(queue.keys), ",") or ""
    if listed == "" then
      return
    end
    version = queue.FORMAT
  end
  for name in ((version == "2" or version == queue.FORMAT) and listed or "?"):gmatch("[^,]+") do
    local flag = features.use(queue, name)
    if not flag then
      queue.refuse("this queue is stored in format version " .. version:sub(1, 20)
        .. (listed and " with " .. listed:sub(1, 80) or "")
        .. ", newer than or unknown to this qctl. Nothing was changed. Upgrade qctl.")
    end
    queue[flag] = true
  end
  queue.features = listed
end

return features
