-- Step 2 of a hand-on or a move (see lib/transfer/outbox.lua), on the target queue. It enqueues the
-- messages of transfers from another queue's outbox, in order, and each transfer only once.
--
-- The sorted set `arrived` has the token of each received transfer. The score is +inf until the
-- source queue has deleted the transfer, and then the time of that. Recent tokens are kept even
-- then, because a failover of the source or a stalled forwarder can send a transfer again.
--
-- Used by  The forwarder: qctl/storage/outbox.py.
-- KEYS     The target queue's Redis keys (see lib/queue.lua).
-- ARGV     1     a time in ms on this server, from before the caller read the transfers
--          2     the source queue's name
--          3     this queue's name, as a JSON string
--          4...  pairs of a token and its transfer in MessagePack
-- Reply    1  how many moved messages were received
--          2  how many handed-on messages were received
--          3  how many of the handed-on messages were quarantined as conflicts
--          Or nil, with nothing received, if tokens may have been pruned since ARGV[1]. The script
--          could then not recognize a repeat.
-- Cost     O(transfers), which the caller bounds.
-- Repeat   Safe. A transfer whose token is in `arrived` is skipped.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local features = require("lib.settings.features")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local insert_messages = require("lib.transfer.insert_messages")
local ordering_key_of = require("lib.format.ordering_key_of")
local outcomes = require("lib.history.outcomes")
local policy = require("lib.settings.policy")
local publish_handed_on = require("lib.transfer.publish_handed_on")
local queue = require("lib.queue")
local with_queue_name = require("lib.format.with_queue_name")
local write_journal = require("lib.history.write_journal")

local KEEP_MS = 7 * 86400000 -- a week
local KEEP_COUNT = 50000
local FIRST_TRANSFER = 4 -- the position in ARGV

local redis_keys = queue.redis_keys
local read_at = tonumber(ARGV[1])
local source = ARGV[2]
local name_json = ARGV[3]

queue.open("pending", "delayed", "waiting", "failed", "quarantine")
queue.check_key_type(redis_keys.arrived, "zset")
policy.read() -- refuses a damaged setting before the first write

local pruned_until = tonumber(redis.call("HGET", redis_keys.meta, "arrived_until")) or 0
if clock.ms - read_at > KEEP_MS or read_at <= pruned_until and pruned_until <= clock.ms then
  return nil
end

-- Decode the transfers that are new here, and find out which features they need.
local transfers = {}
local has_keys, has_tracked = false, false
for i = FIRST_TRANSFER, #ARGV, 2 do
  local token = ARGV[i]
  local packed_transfer = ARGV[i + 1]
  local transfer = not redis.call("ZSCORE", redis_keys.arrived, token)
    and cmsgpack.unpack(packed_transfer)
  if transfer then
    transfer.token = token
    transfers[#transfers + 1] = transfer
    has_keys = has_keys or transfer.has_keys
    for _, message in ipairs(transfer.messages or {}) do
      has_keys = has_keys or ordering_key_of(message.envelope)
      has_tracked = has_tracked or message.is_tracked
    end
  end
end
local needed_features = { has_keys and "order" or nil }
needed_features[#needed_features + 1] = has_tracked and "track" or nil
for _, feature in ipairs(needed_features) do
  features.check(queue, feature) -- may refuse, so it comes before the first write
end

-- Inserts the messages of a move, each in the state that it had in the source queue. Returns their
-- number.
local function receive_moved(transfer)
  local tracks_all = outcomes.settings()
  for _, message in ipairs(transfer.messages) do
    message.envelope = with_queue_name(message.envelope, name_json)
    message.target_part = transfer.part
  end
  insert_messages(transfer.messages)
  for _, message in ipairs(transfer.messages) do
    local record_text = message.record and redis.call("HGET", redis_keys.ids, message.id)
    if record_text and not id_retention.publish_info(record_text) then
      index.set_first_line(message.id, record_text, message.record)
    end
    if queue.uses_tracking and message.id ~= "" then
      outcomes.adopt(transfer.part, message, tracks_all or message.is_tracked)
    end
  end
  queue.add_to_counter("arrived", #transfer.messages)
  write_journal("arrived", transfer.messages, "from " .. source, transfer.operator)
  return #transfer.messages
end

-- A transfer is accepted even at maxmemory. outbox/check_access.lua stops a move from sending more.
queue.run_even_if_full()
for _, feature in ipairs(needed_features) do
  features.enable(queue, feature)
end
local moved, handed_on, quarantined = 0, 0, 0
for _, transfer in ipairs(transfers) do
  if transfer.flat then
    local message_count, conflict_count = publish_handed_on(transfer, source, name_json)
    handed_on = handed_on + message_count
    quarantined = quarantined + conflict_count
  else
    moved = moved + receive_moved(transfer)
  end
  redis.call("ZADD", redis_keys.arrived, "+inf", transfer.token)
end

-- Prune the tokens that are too old or too many. Tokens with the score +inf always stay.
local surplus = math.min(bounds.COUNT, math.max(
  redis.call("ZCOUNT", redis_keys.arrived, "-inf", clock.digits(clock.ms - KEEP_MS)),
  redis.call("ZCOUNT", redis_keys.arrived, "-inf", "(+inf") - KEEP_COUNT))
if surplus > 0 then
  local last_pruned_ms = redis.call("ZRANGE", redis_keys.arrived, surplus - 1, surplus - 1,
    "WITHSCORES")[2]
  redis.call("HSET", redis_keys.meta, "arrived_until", last_pruned_ms)
  redis.call("ZREMRANGEBYRANK", redis_keys.arrived, 0, surplus - 1)
end
return { moved, handed_on, quarantined }
