-- The outbox stores batches of messages on their way to another queue, which may be on another
-- shard. qctl/storage/outbox.py forwards the batches. The steps of a hand-on or a move are:
--   1  On the source, ack.lua or dispatch.lua (a hand-on) or remove.lua (a move) adds a batch.
--   2  On the target, outbox/receive.lua enqueues the messages, and remembers the batch's token.
--   3  On the source, outbox/remove_delivered.lua deletes the batch.
--   4  On the target, outbox/confirm_removed.lua lets the remembered token expire.
--
-- The hash `outbox` has these fields, and exists only while there are batches:
--   TOKEN           a batch's header: "COUNT\tBYTES\tREPLICAS\tFSYNC\tQUEUE". Whoever forwards the
--                   batch waits for the replicas and the fsync that its sender asked for
--   TOKEN:messages  the batch, in MessagePack
--   last            the highest number of any token
--   count           the number of messages in all batches
-- The sorted set `routes` has "QUEUE\tTOKEN" for each batch, so that the batches for one target
-- queue lie together.
--
-- The batch of a hand-on has `has_keys` and `flat`, a list of three values for each message, as in
-- the ARGV of publish.lua. The batch of a move has the `part`, the `operator` and the `messages`.
--
-- Two fields of `meta` reveal a lost outbox. `outbox_latest` has "TOKEN\tCOUNT\tQUEUE" of the
-- latest batch, until the outbox is empty. If a new batch finds that field but no outbox, the field
-- is saved as `outbox_vanished`. That may be a false alarm, because a qctl of format 2 empties the
-- outbox without clearing `outbox_latest`. Only the target queue can show whether the batch was
-- lost (see outbox/resolve_missing.lua).
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local outbox = { BATCH_SUFFIX = ":messages" }

-- Stores a batch of `count` messages, already in MessagePack, under its token. `durability` is
-- "REPLICAS\tFSYNC", and `target` is the name of the queue that the batch goes to.
function outbox.store(token, packed_batch, count, durability, target)
  local last_number, total = unpack(redis.call("HMGET", redis_keys.outbox, "last", "count"))
  local number = clock.digits(math.max(tonumber(token:match("^%d+")), tonumber(last_number) or 0))
  queue.write_version()
  redis.call("HSET", redis_keys.outbox,
    token, table.concat({ count, #packed_batch, durability, target }, "\t"),
    token .. outbox.BATCH_SUFFIX, packed_batch,
    "last", number,
    "count", (tonumber(total) or 0) + count)
  redis.call("ZADD", redis_keys.routes, 0, target .. "\t" .. token)
end

-- Adds a new batch of `count` messages. The client supplies `batch_options`:
-- "NONCE\tREPLICAS\tFSYNC".
--
-- The batch's token is NUMBER-NONCE. The number is the time in microseconds, but always higher than
-- the previous number, so tokens stay in order even if the clock is set back.
function outbox.add(batch, count, target, batch_options)
  local nonce, durability = batch_options:match("^(%d+)\t(.*)")
  local last_number = redis.call("HGET", redis_keys.outbox, "last")
  local lowest_free = 1 + (tonumber(last_number) or 0)
  local number = clock.digits(math.max(tonumber(clock.micros_text), lowest_free))
  local token = number .. "-" .. nonce
  outbox.store(token, cmsgpack.pack(batch), count, durability, target)
  local missing_batch = not last_number and redis.call("HGET", redis_keys.meta, "outbox_latest")
  if missing_batch then
    redis.call("HSET", redis_keys.meta, "outbox_vanished", missing_batch)
  end
  redis.call("HSET", redis_keys.meta, "outbox_latest", token .. "\t" .. count .. "\t" .. target)
end

-- Adds the batch of a move. The messages are as lib/states/locations.lua reads them from `part`.
-- Each gets the fields that the target queue needs:
--   to          the target queue's name
--   record      the first line of its id's record
--   is_tracked  whether its outcome is tracked
--   due, front  its due time and priority, if it is delayed or a successor
function outbox.add_moved(part, messages, target, operator, batch_options)
  local tracks_all = queue.uses_tracking and redis.call("HGET", redis_keys.meta, "track") == "1"
  for _, message in ipairs(messages) do
    message.to = target
    message.record = id_retention.first_line(redis.call("HGET", redis_keys.ids, message.id))
    message.is_tracked = message.id ~= "" and (tracks_all or queue.uses_tracking
      and redis.call("HEXISTS", redis_keys.outcomes, "state:" .. message.id) == 1) or nil
    if part == "delayed" then
      message.due = redis.call("ZSCORE", redis_keys.delayed, message.handle) or "0"
      message.front = message.handle:sub(-6) == "-front"
    elseif part == "followers" then
      local order_entries = require("lib.ordering.order_entries")
      message.due, message.front = order_entries.due_and_front(message.ticket)
      message.due = clock.digits(message.due)
    end
  end
  local batch = { part = part, operator = operator, messages = messages }
  outbox.add(batch, #messages, target, batch_options)
end

-- Deletes a batch, and with the last batch the whole outbox.
function outbox.remove(token, target)
  local header = redis.call("HGET", redis_keys.outbox, token)
  redis.call("ZREM", redis_keys.routes, target .. "\t" .. token)
  redis.call("HDEL", redis_keys.outbox, token, token .. outbox.BATCH_SUFFIX)
  if redis.call("HLEN", redis_keys.outbox) <= 2 then -- only `last` and `count` are left
    redis.call("HDEL", redis_keys.outbox, "last", "count")
    if header then
      redis.call("HDEL", redis_keys.meta, "outbox_latest")
    end
  elseif header then
    redis.pcall("HINCRBY", redis_keys.outbox, "count", "-" .. (header:match("^%d+") or 1))
  end
end

-- Returns how many messages the outbox has, and the time in ms of its oldest batch (0 for none). If
-- there are many batches, the time is that of the oldest in a sample.
function outbox.count()
  local headers = redis.call("HSCAN", redis_keys.outbox, 0, "MATCH", "*[0-9]", "COUNT", 200)[2]
  local oldest_ms = nil
  for i = 1, #headers, 2 do
    oldest_ms = math.min(oldest_ms or clock.ms, tonumber(headers[i]:sub(1, 13)) or 1)
  end
  return math.max(#headers / 2, tonumber(redis.call("HGET", redis_keys.outbox, "count")) or 0),
    oldest_ms or 0
end

return outbox
