-- Turns a feature on. That raises the queue to format 2, which the first release refuses.
local features = require("lib.features")
local queue = require("lib.queue")

local keys = queue.keys
local upgrade = {}

local PAGES = 10 -- of about 1,000 claims
local SAID = {
  track = "tracking", order = "a key", limit = "a limit", ["hand-on"] = "handing on",
}

-- That release could neither renew nor settle its claims.
local function find_obstacle()
  queue.need("claims")
  local holders, known, cursor = {}, {}, "0"
  for _ = 1, PAGES do
    local page = redis.call("HSCAN", keys.claims, cursor, "MATCH", "*[0-9]", "COUNT", 2000)
    for i = 2, #page[2], 2 do
      local owner = page[2][i]:match("^%d+\t%d+\t[1-9]%d*\t([^\t]*)") -- see lib/claims.lua
      if owner and not known[owner] and #holders < 10 then
        holders[#holders + 1], known[owner] = owner, true
      end
    end
    cursor = page[1]
    if #holders > 0 then
      return "an earlier qctl holds claims on it: " .. table.concat(holders, ", ")
        .. ". Nothing was changed. Upgrade those consumers, and drain the claims of the dead."
    elseif cursor == "0" then
      return nil
    end
  end
  return "it has too many claims to tell if an earlier qctl holds one. Nothing was changed. "
    .. "Pause it until fewer than 10,000 are open."
end

-- Why it cannot be raised now, or nil. A script looks only once.
function upgrade.obstacle(feature)
  features.use(queue, feature)
  if not queue.features then
    queue.obstacle = queue.obstacle or find_obstacle()
    return queue.obstacle
  end
end

-- The feature that a setting of the policy turns on, or nil.
function upgrade.needed_by(field, value)
  return value ~= "0" and (field == "track" and "track"
    or (field == "max_running" or field == "rate") and "limit") or nil
end

function upgrade.check(feature)
  local obstacle = upgrade.obstacle(feature)
  if obstacle then
    queue.refuse(SAID[feature] .. " would raise this queue to format 2, and " .. obstacle)
  end
end

function upgrade.run(feature)
  local flag = features.use(queue, feature)
  if not queue[flag] then
    queue.stamp()
    queue.features = (queue.features and queue.features .. "," or "") .. feature
    redis.call("HSET", keys.meta, "version", "2", "features", queue.features)
    queue[flag] = true
  end
end

return upgrade
