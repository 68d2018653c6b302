-- Takes in batches from another queue's outbox, in order, and each once.
--
-- `arrived` scores a batch's token by +inf until the other queue has let go of it, and then by when
-- that was. The latest are kept after that, for a failover there and for a stalled caller.
--
-- KEYS   the queue's
-- ARGV   a time in ms before the batches were read; the other queue; this queue's name as JSON;
--        pairs of token and batch
-- Reply  how many moved messages it took in, how many that were handed on, and how many of those
--        it quarantined as conflicts; nil if their tokens may have been dropped since that time
-- Cost   O(batches), which the caller bounds
-- Repeat safe
local insert_messages = require("lib.transfer.insert_messages")
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local features = require("lib.settings.features")
local record_event = require("lib.history.record_event")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local write_journal = require("lib.history.write_journal")
local ordering_key_of = require("lib.format.ordering_key_of")
local outcomes = require("lib.history.outcomes")
local policy = require("lib.settings.policy")
local publish = require("lib.produce.publish")
local queue = require("lib.queue")
local with_queue_name = require("lib.format.with_queue_name")

local KEEP_MS, KEEP_COUNT = 7 * 86400000, 50000

local keys = queue.keys
local read_at, from, name = tonumber(ARGV[1]), ARGV[2], ARGV[3]

queue.open("pending", "delayed", "waiting", "failed", "quarantine")
queue.expect(keys.arrived, "zset")
policy.read() -- it may refuse

local dropped_until = tonumber(redis.call("HGET", keys.meta, "arrived_until")) or 0
if clock.ms - read_at > KEEP_MS or read_at <= dropped_until and dropped_until <= clock.ms then
  return nil
end

local batches, has_keys, has_tracked = {}, false, false
for i = 4, #ARGV, 2 do
  local batch = not redis.call("ZSCORE", keys.arrived, ARGV[i]) and cmsgpack.unpack(ARGV[i + 1])
  if batch then
    batch.token, batches[#batches + 1], has_keys = ARGV[i], batch, has_keys or batch.has_keys
    for _, message in ipairs(batch.messages or {}) do
      has_keys = has_keys or ordering_key_of(message.envelope)
      has_tracked = has_tracked or message.is_tracked
    end
  end
end
local needed = { has_keys and "order" or nil }
needed[#needed + 1] = has_tracked and "track" or nil
for _, feature in ipairs(needed) do
  features.use(queue, feature) -- it may refuse
end

-- Each keeps its state.
local function take_moved(batch)
  local tracks_all = outcomes.settings()
  for _, message in ipairs(batch.messages) do
    message.envelope, message.into = with_queue_name(message.envelope, name), batch.part
  end
  insert_messages(batch.messages)
  for _, message in ipairs(batch.messages) do
    local stored = message.record and redis.call("HGET", keys.ids, message.id)
    if stored and not id_retention.head(stored) then
      index.set_head(message.id, stored, message.record)
    end
    if queue.tracks and message.id ~= "" then
      outcomes.adopt(batch.part, message, tracks_all or message.is_tracked)
    end
  end
  queue.count("arrived", #batch.messages)
  write_journal("arrived", batch.messages, "from " .. from, batch.operator)
  return #batch.messages
end

-- Their job is acked, and nobody is there to hear that one was not enqueued.
local function take_handed_on(batch)
  local conflicts, existing = {}, {}
  local reason = "conflict: " .. from .. " handed it on, and its id has other content or key here"
  local function on_conflict(id, text)
    table.insert(conflicts,
      { id = id, envelope = text, reason = reason, ticket = true, into = "quarantine" })
    insert_messages({ conflicts[#conflicts] })
  end
  local terms = { due = 0, has_keys = batch.has_keys, on_conflict = on_conflict }
  -- Keyed messages go one by one, so that a conflict gets its own place in its key.
  local step = batch.has_keys and 3 or #batch.flat
  for i = 1, #batch.flat, step do
    local some = { unpack(batch.flat, i, i + step - 1) }
    local others = publish.batch(name, some, 1, terms)[3]
    for n = 1, #others, 3 do
      local id = some[3 * others[n] + 1]
      existing[#existing + 1] = others[n + 1] == "existing" and { id = id } or nil
    end
  end
  queue.count("arrived", #conflicts)
  queue.count("quarantined", #conflicts)
  if #conflicts > 0 then
    write_journal("quarantined", conflicts, reason) -- the id's outcome is the other message's
  end
  record_event("existing", existing, from .. " handed it on, and it was published here before")
  return #batch.flat / 3, #conflicts
end

queue.run_even_if_full() -- probe.lua keeps more of a move from coming
for _, feature in ipairs(needed) do
  features.enable(queue, feature)
end
local moved, handed_on, quarantined = 0, 0, 0
for _, batch in ipairs(batches) do
  if batch.flat then
    local count, conflicts = take_handed_on(batch)
    handed_on, quarantined = handed_on + count, quarantined + conflicts
  else
    moved = moved + take_moved(batch)
  end
  redis.call("ZADD", keys.arrived, "+inf", batch.token)
end

local surplus = math.min(bounds.COUNT, math.max(
  redis.call("ZCOUNT", keys.arrived, "-inf", clock.digits(clock.ms - KEEP_MS)),
  redis.call("ZCOUNT", keys.arrived, "-inf", "(+inf") - KEEP_COUNT))
if surplus > 0 then
  local last = redis.call("ZRANGE", keys.arrived, surplus - 1, surplus - 1, "WITHSCORES")[2]
  redis.call("HSET", keys.meta, "arrived_until", last)
  redis.call("ZREMRANGEBYRANK", keys.arrived, 0, surplus - 1)
end
return { moved, handed_on, quarantined }
