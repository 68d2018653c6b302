-- Whether the server takes more data, or is at maxmemory. Changes nothing.
--
-- Redis judges only the first write of a script, so call this before any other write.
local queue = require("lib.queue")

return function()
  local reply = redis.pcall("ZADD", queue.keys.settled, "XX", 0, "no receipt")
  return not (type(reply) == "table" and reply.err and reply.err:find("OOM", 1, true))
end
