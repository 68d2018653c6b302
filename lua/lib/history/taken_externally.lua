-- Tracked messages that a client other than qctl has taken, so that nothing ends their outcome.
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")

local keys = queue.keys
local taken_externally = {}

-- Whether that goes for every record that is open, because the queue is empty.
function taken_externally.all()
  for _, key in ipairs({ keys.pending, keys.claims, keys.waiting, keys.followers }) do
    if redis.call("TYPE", key).ok ~= "none" then
      return false
    end
  end
  return true
end

-- A sweep's share. Returns whether another is likely to find more.
function taken_externally.close(count)
  local ids = taken_externally.all()
    and redis.call("ZRANGEBYSCORE", keys.ended, "+inf", "+inf", "LIMIT", 0, count) or {}
  for _, id in ipairs(ids) do
    if not outcomes.close(id, "open", "gone") then
      redis.call("ZREM", keys.ended, id)
    end
  end
  return #ids == count
end

return taken_externally
