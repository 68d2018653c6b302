-- Restores one chunk of an export file. The queue remembers how far each export has been imported,
-- so that no message is added twice.
--
-- Used by  `qctl import`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the kind of call (see below)
--          2     the export's id
--          3...  the values for that kind
-- Reply    For "messages", a status for each message:
--          "imported"  the message was added
--          "already"   an earlier import of this export has handled the message
--          "live"      the caller has found the message in the queue
--          "conflict"  the queue has another message under this id
--          "behind"    an earlier message of the same ordering key is a conflict
--          For the other kinds, a number.
-- Cost     O(chunk), which the caller bounds by count and bytes.
-- Repeat   Safe.
--
-- The kind "progress" returns the highest message number that was reached, and "restart" forgets
-- the progress. Neither takes values. lib/transfer/restore.lua describes the kinds "ids", "policy",
-- "outbox", "arrived", "schedule" and "batch".
--
-- For the kind "messages", ARGV[3] is the time in ms when the caller looked up the ids in the
-- queue, and ARGV[4] is the operator. Each message then has these values:
--   1     its number in the file
--   2     what the caller's lookup found: "", "live", "conflict" or "behind"
--   3     its state
--   4     its envelope
--   5     its due time
--   6     whether it goes to the front (0|1)
--   7     its stream entry's id, for a dead letter
--   8-11  its id, owner, reason and attempt
--   12    whether it is unreadable (0|1)
--   13    whether it is tracked (0|1)
--   14    whether it blocks its ordering key (0|1)
--   15    the name of its batch, or ""
--   16    with a batch, the first line of its id's record
local clock = require("lib.util.clock")
local features = require("lib.settings.features")
local id_retention = require("lib.index.id_retention")
local insert_messages = require("lib.transfer.insert_messages")
local ordering_key_of = require("lib.format.ordering_key_of")
local outcomes = require("lib.history.outcomes")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local write_journal = require("lib.history.write_journal")

local FIRST_MESSAGE = 5 -- the position in ARGV
local VALUES_PER_MESSAGE = 16

local redis_keys = queue.redis_keys
local kind = ARGV[1]
local progress_field = "import:" .. ARGV[2]

queue.open("pending", "delayed", "waiting", "failed", "quarantine")

if kind == "restart" then
  return redis.call("HDEL", redis_keys.meta, progress_field, progress_field .. ":outbox")
end

if kind ~= "messages" and kind ~= "progress" then
  local restore = require("lib.transfer.restore")
  return restore[kind]({ unpack(ARGV, 3) }, progress_field)
end

local old_progress = tonumber(redis.call("HGET", redis_keys.meta, progress_field) or 0)
if not old_progress then
  queue.refuse("the record of this import is not a number. Nothing was changed. Use --again.")
elseif kind == "progress" then
  return old_progress
end

policy.read() -- refuses a damaged setting before the first write
local looked_up_at = tonumber(ARGV[3])
local operator = ARGV[4]
local needed_features = {}
for i = FIRST_MESSAGE, #ARGV, VALUES_PER_MESSAGE do
  local envelope_text = ARGV[i + 3]
  local tracked = ARGV[i + 12]
  needed_features.order = needed_features.order or ordering_key_of(envelope_text)
  needed_features.track = needed_features.track or tracked == "1" or nil
end
for feature in pairs(needed_features) do
  features.check(queue, feature) -- may refuse, so it comes before the first write
end

-- Whether a producer has published this id after the caller's lookup.
local function was_published_since(id)
  local published = id_retention.published_ms(redis.call("HGET", redis_keys.ids, id))
  return published and published > looked_up_at and published <= clock.ms
end

-- Whether the id belongs to an unfinished batch of another name. An id can be in only one batch.
local function is_in_other_batch(id, batch_name)
  local batches = require("lib.batches.batches")
  local batch = batches.unfinished_of(redis.call("HGET", redis_keys.ids, id))
  return batch and batch.name ~= batch_name
end

-- This loop only reads. The progress is written after the messages, so no message is marked as
-- imported before it is. A server at maxmemory refuses the whole chunk.
local statuses = {}
local new_progress = old_progress
local imported = {}
local conflicting_keys = {}
local meta_commands = {}
for i = FIRST_MESSAGE, #ARGV, VALUES_PER_MESSAGE do
  local number, lookup_status, state, envelope_text, due, front, entry, id, owner, reason, attempt,
    unreadable, tracked, blocks, batch_name, publish_info =
    unpack(ARGV, i, i + VALUES_PER_MESSAGE - 1)
  local message = {
    envelope = envelope_text, entry = entry, id = id, owner = owner, reason = reason,
    attempt = tonumber(attempt), unreadable = unreadable == "1", is_tracked = tracked == "1",
    target_part = state == "quarantined" and "quarantine" or state,
    batch_name = batch_name, publish_info = publish_info, due = due, front = front == "1",
    ticket = blocks == "1", -- true makes `insert_messages` give a dead letter an order entry
  }
  if batch_name ~= "" and queue.uses_batches and is_in_other_batch(id, batch_name) then
    lookup_status = "conflict"
  end
  -- A message that is left out gets its own field in `meta`, so that a later import checks it
  -- again.
  local status = "imported"
  local left_out_field = progress_field .. ":" .. number
  local was_left_out = redis.call("HEXISTS", redis_keys.meta, left_out_field) == 1
  if tonumber(number) <= old_progress and not was_left_out then
    status = "already"
  elseif lookup_status == "live" then
    status = lookup_status
  elseif lookup_status == "conflict" or was_published_since(id) then
    status = "conflict"
    conflicting_keys[needed_features.order and ordering_key_of(envelope_text) or ""] = true
  elseif lookup_status == "behind"
    or needed_features.order and conflicting_keys[ordering_key_of(envelope_text) or false] then
    status = "behind"
  end
  if status == "conflict" or status == "behind" then
    meta_commands[#meta_commands + 1] = { "HSET", redis_keys.meta, left_out_field, 1 }
  elseif was_left_out then
    meta_commands[#meta_commands + 1] = { "HDEL", redis_keys.meta, left_out_field }
  end
  statuses[#statuses + 1] = status
  new_progress = math.max(new_progress, tonumber(number))
  if status == "imported" then
    imported[#imported + 1] = message
  end
end
if #imported > 0 then
  queue.refuse_if_full()
  for feature in pairs(needed_features) do
    features.enable(queue, feature)
  end
  insert_messages(imported)
  for _, message in ipairs(queue.uses_batches and imported or {}) do
    if message.batch_name ~= "" then
      local batch_counts = require("lib.batches.batch_counts")
      local batches = require("lib.batches.batches")
      batch_counts.adopt(batches.find(message.batch_name), message.id, message.publish_info)
    end
  end
end
for _, command in ipairs(meta_commands) do
  redis.call(unpack(command))
end
if new_progress > old_progress then
  redis.call("HSET", redis_keys.meta, progress_field, new_progress)
end
if #imported > 0 then
  local tracks_all = outcomes.settings()
  for _, message in ipairs(queue.uses_tracking and imported or {}) do
    if message.id ~= "" then
      outcomes.adopt(message.target_part, message, tracks_all or message.is_tracked)
    end
  end
  queue.add_to_counter("imported", #imported)
  write_journal("imported", imported, "", operator)
end
return statuses
