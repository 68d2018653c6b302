-- The status of a receipt that has no claim, and has not settled it.
local queue = require("lib.queue")

return function(receipt)
  local header = redis.pcall("HGET", queue.keys.cancels, receipt)
  return type(header) == "string" and "cancelled" or "lost"
end
