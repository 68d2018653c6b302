-- Messages on their way to another queue, which may be on another shard. For each batch the hash
-- `outbox` has "COUNT\tREPLICAS\tFSYNC\tQUEUE" under its token, and the batch in MessagePack under
-- TOKEN:messages. Whoever delivers it waits for the durability that its mover asked for.
local clock = require("lib.clock")
local queue = require("lib.queue")

local keys = queue.keys
local outbox = { MESSAGES = ":messages" }

-- The messages are as lib/places.lua reads them, and each gets the queue as its `to`.
function outbox.add(part, messages, to, operator, nonce, durability)
  local tracks_all = queue.tracks and redis.call("HGET", keys.meta, "track") == "1"
  for _, message in ipairs(messages) do
    message.to, message.record = to, redis.call("HGET", keys.ids, message.id) or nil
    message.is_tracked = message.id ~= "" and (tracks_all or queue.tracks
      and redis.call("HEXISTS", keys.outcomes, "state:" .. message.id) == 1) or nil
    if part == "delayed" then
      message.due = redis.call("ZSCORE", keys.delayed, message.handle) or "0"
      message.front = message.handle:sub(-6) == "-front"
    end
  end
  local token = clock.stamp .. "-" .. nonce
  redis.call("HSET", keys.outbox, token, #messages .. "\t" .. durability .. "\t" .. to,
    token .. outbox.MESSAGES,
    cmsgpack.pack({ part = part, operator = operator, messages = messages }))
end

-- A mover delivers each batch before it adds the next, so there are few.
function outbox.count()
  local heads, count = redis.call("HSCAN", keys.outbox, 0, "MATCH", "*[0-9]", "COUNT", 2000)[2], 0
  for i = 2, #heads, 2 do
    count = count + (tonumber(heads[i]:match("^%d+")) or 1)
  end
  return count
end

return outbox
