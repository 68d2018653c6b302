-- A queue's settings, read from its meta hash. Times are milliseconds.
local queue = require("lib.queue")

local policy = {}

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
  local paused, attempts, least, most, retention = unpack(queue.settings)
  local new = changes or {}
  return {
    paused = (new.paused or paused) == "1",
    max_attempts = setting("max-attempts", new.max_attempts or attempts, 10),
    backoff_min = setting("backoff", new.backoff_min or least, 1000),
    backoff_max = setting("backoff", new.backoff_max or most, 900000),
    id_retention = setting("id-retention", new.id_retention or retention, 0), -- 0 is for ever
  }
end

return policy
