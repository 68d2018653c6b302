-- The outbox stores transfers of messages on their way to another queue, which may be on another
-- shard. qctl/storage/outbox.py forwards the transfers. The steps of a hand-on or a move are:
--   1  On the source, ack.lua or dispatch.lua (a hand-on) or remove.lua (a move) adds a transfer.
--   2  On the target, outbox/receive.lua enqueues the messages, and remembers the transfer's token.
--   3  On the source, outbox/remove_delivered.lua deletes the transfer.
--   4  On the target, outbox/confirm_removed.lua lets the remembered token expire.
--
-- The hash `outbox` has these fields, and exists only while there are transfers:
--   TOKEN           a transfer's header: "COUNT\tBYTES\tREPLICAS\tFSYNC\tQUEUE". Whoever forwards
--                   the transfer waits for the replicas and the fsync that its sender asked for
--   TOKEN:messages  the transfer, in MessagePack
--   last            the highest number of any token
--   count           the number of messages in all transfers
-- The sorted set `routes` has "QUEUE\tTOKEN" for each transfer, so that the transfers for one
-- target queue lie together.
--
-- The transfer of a hand-on has `has_keys` and `flat`, a list of three values for each message, as
-- in the ARGV of publish.lua. The transfer of a move has the `part`, the `operator` and the
-- `messages`.
--
-- Two fields of `meta` reveal a lost outbox. `outbox_latest` has "TOKEN\tCOUNT\tQUEUE" of the
-- latest transfer, until the outbox is empty. If a new transfer finds that field but no outbox, the
-- field is saved as `outbox_vanished`. That may be a false alarm, because a qctl of format 2
-- empties the outbox without clearing `outbox_latest`. Only the target queue can show whether the
-- transfer was lost (see outbox/resolve_missing.lua).
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local outbox = { TRANSFER_SUFFIX = ":messages" }

-- Stores a transfer of `count` messages, already in MessagePack, under its token. `durability` is
-- "REPLICAS\tFSYNC", and `target` is the name of the queue that the transfer goes to.
function outbox.store(token, packed_transfer, count, durability, target)
  local last_number, total = unpack(redis.call("HMGET", redis_keys.outbox, "last", "count"))
  local number = clock.digits(math.max(tonumber(token:match("^%d+")), tonumber(last_number) or 0))
  queue.write_version()
  redis.call("HSET", redis_keys.outbox,
    token, table.concat({ count, #packed_transfer, durability, target }, "\t"),
    token .. outbox.TRANSFER_SUFFIX, packed_transfer,
    "last", number,
    "count", (tonumber(total) or 0) + count)
  redis.call("ZADD", redis_keys.routes, 0, target .. "\t" .. token)
end

-- Adds a new transfer of `count` messages. The client supplies `transfer_options`:
-- "NONCE\tREPLICAS\tFSYNC".
--
-- The transfer's token is NUMBER-NONCE. The number is the time in microseconds, but always higher
-- than the previous number, so tokens stay in order even if the clock is set back.
function outbox.add(transfer, count, target, transfer_options)
  local nonce, durability = transfer_options:match("^(%d+)\t(.*)")
  local last_number = redis.call("HGET", redis_keys.outbox, "last")
  local lowest_free = 1 + (tonumber(last_number) or 0)
  local number = clock.digits(math.max(tonumber(clock.micros_text), lowest_free))
  local token = number .. "-" .. nonce
  outbox.store(token, cmsgpack.pack(transfer), count, durability, target)
  local missing_transfer = not last_number and redis.call("HGET", redis_keys.meta, "outbox_latest")
  if missing_transfer then
    redis.call("HSET", redis_keys.meta, "outbox_vanished", missing_transfer)
  end
  redis.call("HSET", redis_keys.meta, "outbox_latest", token .. "\t" .. count .. "\t" .. target)
end

-- Adds the transfer of a move. The messages are as lib/states/locations.lua reads them from `part`.
-- Each gets the fields that the target queue needs:
--   to          the target queue's name
--   record      the first line of its id's record, without any tag
--   is_tracked  whether its outcome is tracked
--   due, front  its due time and priority, if it is delayed or a successor
function outbox.add_moved(part, messages, target, operator, transfer_options)
  local tracks_all = queue.uses_tracking and redis.call("HGET", redis_keys.meta, "track") == "1"
  for _, message in ipairs(messages) do
    message.to = target
    message.record = id_retention.publish_info(redis.call("HGET", redis_keys.ids, message.id))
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
  local transfer = { part = part, operator = operator, messages = messages }
  outbox.add(transfer, #messages, target, transfer_options)
end

-- Deletes a transfer, and with the last transfer the whole outbox.
function outbox.remove(token, target)
  local header = redis.call("HGET", redis_keys.outbox, token)
  redis.call("ZREM", redis_keys.routes, target .. "\t" .. token)
  redis.call("HDEL", redis_keys.outbox, token, token .. outbox.TRANSFER_SUFFIX)
  if redis.call("HLEN", redis_keys.outbox) <= 2 then -- only `last` and `count` are left
    redis.call("HDEL", redis_keys.outbox, "last", "count")
    if header then
      redis.call("HDEL", redis_keys.meta, "outbox_latest")
    end
  elseif header then
    redis.pcall("HINCRBY", redis_keys.outbox, "count", "-" .. (header:match("^%d+") or 1))
  end
end

-- Returns how many messages the outbox has, and the time in ms of its oldest transfer (0 for none).
-- If there are many transfers, the time is that of the oldest in a sample.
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
