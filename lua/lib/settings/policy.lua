-- A queue's settings, read from its meta hash. Times are milliseconds.
local queue = require("lib.queue")

local policy = {}

local function setting(name, stored)
  if #stored > 15 or not stored:find("^%d+$") then
    queue.refuse("the queue's " .. name .. " setting is not a number. Nothing was changed. "
      .. "Set it again with qctl config.")
  end
  return tonumber(stored)
end

-- `changes` are about to be stored, and stand in for the fields that they replace.
function policy.read(changes)
  local paused, attempts, least, most, retention = unpack(queue.settings)
  if changes then
    paused, attempts = changes.paused or paused, changes.max_attempts or attempts
    least, most = changes.backoff_min or least, changes.backoff_max or most
    retention = changes.id_retention or retention
  end
  return {
    paused = paused == "1",
    max_attempts = attempts and setting("max-attempts", attempts) or 10,
    backoff_min = least and setting("backoff", least) or 1000,
    backoff_max = most and setting("backoff", most) or 900000,
    id_retention = retention and setting("id-retention", retention) or 0, -- 0 is for ever
  }
end

return policy
