-- Step 3 of a hand-on or a move (see lib/transfer/outbox.lua), on the source queue. It deletes
-- transfers that their target queue has received.
--
-- Used by  The forwarder, after outbox/receive.lua.
-- KEYS     The source queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the target queue's name
--          2     whether any of the transfers is from a hand-on (0|1)
--          3...  the transfers' tokens
-- Reply    The field `outbox_vanished` of `meta`, or nil. If it is set, the caller goes on with
--          outbox/resolve_missing.lua.
-- Cost     O(transfers), which the caller bounds.
-- Repeat   Safe.
local outbox = require("lib.transfer.outbox")
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")

local MAX_NEXT_QUEUES = 20

local redis_keys = queue.redis_keys
local stats = KEYS[queue.STATS_POSITION]
local target = ARGV[1]
local was_handed_on = ARGV[2] == "1"
local tokens = { unpack(ARGV, 3) }

queue.open()
queue.check_key_type(redis_keys.outbox, "hash")
queue.check_key_type(redis_keys.routes, "zset")

for _, token in ipairs(tokens) do
  local packed_transfer = queue.uses_tracking
    and redis.call("HGET", redis_keys.outbox, token .. outbox.TRANSFER_SUFFIX)
  outbox.remove(token, target)
  for _, message in ipairs(packed_transfer and cmsgpack.unpack(packed_transfer).messages or {}) do
    outcomes.close(message.id, "moving", "moved")
  end
end

-- The field `next_queues` of `stats` lists the latest targets of hand-ons, each with a tab before
-- it. When the list is full, the oldest name is dropped.
local next_queues = was_handed_on and queue.stored_version
  and (redis.pcall("HGET", stats, "next_queues") or "")
if type(next_queues) == "string"
  and not (next_queues .. "\t"):find("\t" .. target .. "\t", 1, true) then
  local _, count = next_queues:gsub("\t", "")
  next_queues = count < MAX_NEXT_QUEUES and next_queues or next_queues:gsub("^\t[^\t]*", "")
  redis.pcall("HSET", stats, "next_queues", next_queues .. "\t" .. target)
end
return redis.call("HGET", redis_keys.meta, "outbox_vanished")
