-- Tests whether the server accepts more data, or is at maxmemory. It changes nothing.
local queue = require("lib.queue")

-- Returns false at maxmemory. Redis checks only a script's first write, so call this before any
-- other write.
return function()
  local reply = redis.pcall("ZADD", queue.redis_keys.settled, "XX", 0, "no receipt")
  return not (type(reply) == "table" and reply.err and reply.err:find("OOM", 1, true))
end
