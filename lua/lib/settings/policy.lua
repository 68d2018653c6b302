-- Parses a queue's basic settings, which `queue.open` has read from `meta`. Times are in ms.
local queue = require("lib.queue")

local policy = {}

local function parse_setting(name, stored)
  if #stored > 15 or not stored:find("^%d+$") then
    queue.refuse("the queue's " .. name .. " setting is not a number. Nothing was changed. "
      .. "Set it again with qctl config.")
  end
  return tonumber(stored)
end

-- Returns the settings, with defaults for those that are not stored. Refuses if a setting is not a
-- number. `changes` are fields that are about to be stored, and take precedence.
function policy.read(changes)
  local paused, attempts, backoff_min, backoff_max, retention = unpack(queue.meta_values)
  if changes then
    paused = changes.paused or paused
    attempts = changes.max_attempts or attempts
    backoff_min = changes.backoff_min or backoff_min
    backoff_max = changes.backoff_max or backoff_max
    retention = changes.id_retention or retention
  end
  return {
    paused = paused == "1",
    max_attempts = attempts and parse_setting("max-attempts", attempts) or 10,
    backoff_min = backoff_min and parse_setting("backoff", backoff_min) or 1000,
    backoff_max = backoff_max and parse_setting("backoff", backoff_max) or 900000,
    id_retention = retention and parse_setting("id-retention", retention) or 0, -- 0 means for ever
  }
end

return policy
