-- How many messages a queue holds in all its states. The outbox is not counted.
local claims = require("lib.states.claims")
local queue = require("lib.queue")

return function()
  local keys = queue.keys
  return redis.call("LLEN", keys.pending) + claims.total() + redis.call("HLEN", keys.waiting)
    + redis.call("XLEN", keys.failed) + redis.call("XLEN", keys.quarantine)
    + (queue.orders and redis.call("HLEN", keys.followers) or 0)
end
