-- A queue's settings, read from its meta hash. Times are milliseconds.
local queue = require("lib.queue")

local policy = {}

local FIELDS = { "paused", "max_attempts", "backoff_min", "backoff_max", "id_retention" }

local function setting(name, stored, default)
  if not stored then
    return default
  end
  if #stored > 15 or not stored:find("^%d+$") then
    queue.refuse("the queue's " .. name .. " setting is not a number. Nothing was changed. "
      .. "Set it again with qctl config.")
  end
  return tonumber(stored)
end

-- `changes` are about to be stored, and stand in for the fields that they replace.
function policy.read(changes)
  local stored = redis.call("HMGET", queue.keys.meta, unpack(FIELDS))
  if changes then
    for i, field in ipairs(FIELDS) do
      stored[i] = changes[field] or stored[i]
    end
  end
  return {
    paused = stored[1] == "1",
    max_attempts = setting("max-attempts", stored[2], 10),
    backoff_min = setting("backoff", stored[3], 1000),
    backoff_max = setting("backoff", stored[4], 900000),
    id_retention = setting("id-retention", stored[5], 0), -- 0 is for ever
  }
end

return policy
