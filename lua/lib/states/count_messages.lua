-- Counts the messages of a queue in all states. Messages in the outbox are not included.
local claims = require("lib.states.claims")
local queue = require("lib.queue")

return function()
  local redis_keys = queue.redis_keys
  return redis.call("LLEN", redis_keys.pending) + claims.count()
    + redis.call("HLEN", redis_keys.waiting)
    + redis.call("XLEN", redis_keys.failed) + redis.call("XLEN", redis_keys.quarantine)
    + (queue.uses_ordering and redis.call("HLEN", redis_keys.followers) or 0)
end
