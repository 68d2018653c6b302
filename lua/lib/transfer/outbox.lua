-- Messages on their way to another queue, which may be on another shard. For each batch the hash
-- `outbox` has "COUNT\tBYTES\tREPLICAS\tFSYNC\tQUEUE" under its token, and the batch in MessagePack
-- under TOKEN:messages. Whoever delivers it waits for the durability that its sender asked for.
-- While there are any, `last` has the highest number of a token, and `count` how many messages. The
-- sorted set `routes` has "QUEUE\tTOKEN" for each batch, so each queue's batches lie together.
--
-- So that a lost outbox can be noticed, `outbox_latest` in `meta` has "TOKEN\tCOUNT\tQUEUE" of the
-- latest batch until the outbox is empty. If the outbox has gone and that field has not, the next
-- batch saves the field as `outbox_vanished`. A delivery in format 2 could leave the same
-- behind, so only the other queue can tell whether that batch was lost.
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local queue = require("lib.queue")

local keys = queue.keys
local outbox = { MESSAGES = ":messages" }

function outbox.store(token, packed, count, durability, to)
  local last, total = unpack(redis.call("HMGET", keys.outbox, "last", "count"))
  local number = clock.digits(math.max(tonumber(token:match("^%d+")), tonumber(last) or 0))
  queue.stamp()
  redis.call("HSET", keys.outbox, token, table.concat({ count, #packed, durability, to }, "\t"),
    token .. outbox.MESSAGES, packed, "last", number, "count", (tonumber(total) or 0) + count)
  redis.call("ZADD", keys.routes, 0, to .. "\t" .. token)
end

-- A token is a number and a nonce. The numbers give the order, even if the clock is set back.
-- A postmark is "NONCE\tREPLICAS\tFSYNC".
function outbox.add(batch, count, to, postmark)
  local nonce, durability = postmark:match("^(%d+)\t(.*)")
  local last = redis.call("HGET", keys.outbox, "last")
  local number = clock.digits(math.max(tonumber(clock.stamp), 1 + (tonumber(last) or 0)))
  local token = number .. "-" .. nonce
  outbox.store(token, cmsgpack.pack(batch), count, durability, to)
  local vanished = not last and redis.call("HGET", keys.meta, "outbox_latest")
  if vanished then
    redis.call("HSET", keys.meta, "outbox_vanished", vanished)
  end
  redis.call("HSET", keys.meta, "outbox_latest", token .. "\t" .. count .. "\t" .. to)
end

-- The messages are as lib/states/locations.lua reads them, and each gets the queue as its `to`.
function outbox.add_moved(part, messages, to, operator, postmark)
  local tracks_all = queue.tracks and redis.call("HGET", keys.meta, "track") == "1"
  for _, message in ipairs(messages) do
    message.to, message.record = to, id_retention.head(redis.call("HGET", keys.ids, message.id))
    message.is_tracked = message.id ~= "" and (tracks_all or queue.tracks
      and redis.call("HEXISTS", keys.outcomes, "state:" .. message.id) == 1) or nil
    if part == "delayed" then
      message.due = redis.call("ZSCORE", keys.delayed, message.handle) or "0"
      message.front = message.handle:sub(-6) == "-front"
    elseif part == "followers" then
      local order_entries = require("lib.ordering.order_entries")
      message.due, message.front = order_entries.terms(message.ticket)
      message.due = clock.digits(message.due)
    end
  end
  outbox.add({ part = part, operator = operator, messages = messages }, #messages, to, postmark)
end

function outbox.remove(token, to)
  local head = redis.call("HGET", keys.outbox, token)
  redis.call("ZREM", keys.routes, to .. "\t" .. token)
  redis.call("HDEL", keys.outbox, token, token .. outbox.MESSAGES)
  if redis.call("HLEN", keys.outbox) <= 2 then
    redis.call("HDEL", keys.outbox, "last", "count")
    if head then
      redis.call("HDEL", keys.meta, "outbox_latest")
    end
  elseif head then
    redis.pcall("HINCRBY", keys.outbox, "count", "-" .. (head:match("^%d+") or 1))
  end
end

-- How many messages, and since when in ms (0 for none). Of many batches, that is the time of any.
function outbox.count()
  local heads, since = redis.call("HSCAN", keys.outbox, 0, "MATCH", "*[0-9]", "COUNT", 200)[2], nil
  for i = 1, #heads, 2 do
    since = math.min(since or clock.ms, tonumber(heads[i]:sub(1, 13)) or 1)
  end
  return math.max(#heads / 2, tonumber(redis.call("HGET", keys.outbox, "count")) or 0), since or 0
end

return outbox
