-- Explains a receipt whose claim no longer exists, and which the caller has not settled before.
local queue = require("lib.queue")

-- Returns "cancelled" if an operator has cancelled the claim within the last hour, and otherwise
-- "lost".
return function(receipt)
  local header = redis.pcall("HGET", queue.redis_keys.cancels, receipt)
  return type(header) == "string" and "cancelled" or "lost"
end
