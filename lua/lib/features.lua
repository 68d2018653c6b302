-- What a qctl has to know, in order to use a queue of format 2. Its meta hash lists them.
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
  return name == "limit" and "limits" or name == "hand-on" and "hands_on" or nil
end

-- With no `version`, the queue is new or has lost its meta hash. Its keys then tell its features,
-- so that no message is left behind its ordering key.
function features.open(queue, version)
  local listed
  if version then
    listed = redis.call("HGET", queue.keys.meta, "features")
  else
    local lost_meta = require("lib.lost_meta")
    queue.has_lost_meta = lost_meta.is_evident(queue.keys)
    listed = queue.has_lost_meta and table.concat(lost_meta.features(queue.keys), ",") or ""
    if listed == "" then
      return
    end
    version = "2"
  end
  for name in (version == "2" and listed or "?"):gmatch("[^,]+") do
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
