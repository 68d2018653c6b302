-- Restores the records of an export file that are not messages, for import.lua.
--
-- Each function takes a flat list of `values`, and the field of `meta` that has the import's
-- progress. It returns how many items it has added.
local batch_counts = require("lib.batches.batch_counts")
local batches = require("lib.batches.batches")
local clock = require("lib.util.clock")
local features = require("lib.settings.features")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local outbox = require("lib.transfer.outbox")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local schedules = require("lib.schedules.schedules")

local redis_keys = queue.redis_keys
local restore = {}

-- `values` has three for each id: the id, the first line of its record, and its final state ("" for
-- none). If the id belongs to a batch, a tab and the batch's name follow the first line. A record
-- that the queue has already is kept, unless it has expired.
function restore.ids(values)
  local retention = policy.read().id_retention
  local added = 0
  queue.refuse_if_full()
  queue.write_version()
  for i = 1, #values, 3 do
    local id, final_state = values[i], values[i + 2]
    local first_line, batch_name = values[i + 1]:match("^([^\t]*)\t?(.*)")
    local record_text = redis.call("HGET", redis_keys.ids, id)
    -- A message that was just imported has a record without a first line.
    if record_text and not id_retention.publish_info(record_text) then
      index.set_first_line(id, record_text, first_line)
      added = added + 1
    elseif not record_text or (not id_retention.has_location(record_text)
        and id_retention.is_expired(record_text, retention)) then
      redis.call("HSET", redis_keys.ids, id,
        final_state == "" and first_line or first_line .. "\n=" .. final_state)
      added = added + 1
    end
    if batch_name ~= "" and queue.uses_batches then
      batch_counts.adopt(batches.find(batch_name), id)
    end
  end
  return added
end

-- `values` has pairs of field and value. A setting that the queue has already is kept.
function restore.policy(values)
  local added = 0
  policy.read() -- refuses a damaged setting before the first write
  for i = 1, #values, 2 do
    local feature = features.needed_by(values[i], values[i + 1])
    if feature and not redis.call("HGET", redis_keys.meta, values[i]) then
      features.enable(queue, feature)
    end
  end
  for i = 1, #values, 2 do
    added = added + redis.call("HSETNX", redis_keys.meta, values[i], values[i + 1])
  end
  queue.write_version()
  return added
end

-- `values` describes one transfer: its token, its target queue, its durability, and the transfer in
-- MessagePack. The transfer keeps its token, so a target queue that has already received the
-- transfer adds nothing. Returns the number of messages added.
function restore.outbox(values, progress_field)
  local token, target, durability, packed_transfer = unpack(values)
  queue.check_key_type(redis_keys.outbox, "hash")
  queue.check_key_type(redis_keys.routes, "zset")
  local is_decoded, transfer = pcall(cmsgpack.unpack, packed_transfer)
  local count = is_decoded and type(transfer) == "table"
    and (type(transfer.flat) == "table" and #transfer.flat / 3
      or type(transfer.messages) == "table" and #transfer.messages)
  if not count then
    queue.refuse("a transfer of the file's outbox is damaged. That transfer was not imported.")
  end
  -- The file has the transfers in the order of their tokens, so one token records the progress.
  local last_imported_token = redis.call("HGET", redis_keys.meta, progress_field .. ":outbox") or ""
  if token <= last_imported_token or redis.call("HGET", redis_keys.outbox, token) then
    return 0
  end
  outbox.store(token, packed_transfer, count, durability, target)
  redis.call("HSET", redis_keys.meta, progress_field .. ":outbox", token)
  return count
end

-- `values` has pairs of a received transfer's token and its score in the sorted set `arrived`.
function restore.arrived(values)
  local added = 0
  queue.check_key_type(redis_keys.arrived, "zset")
  for i = 1, #values, 2 do
    added = added + redis.call("ZADD", redis_keys.arrived, "NX", values[i + 1], values[i])
  end
  return added
end

-- `values` has a schedule's name, its record as JSON, and its payload. A schedule that the queue
-- has already is kept.
function restore.schedule(values)
  local name, record_json, members = unpack(values)
  schedules.check_types()
  if schedules.read(name) then
    return 0
  end
  local schedule = cjson.decode(record_json)
  schedule.revision = clock.micros_text
  queue.refuse_if_full()
  schedules.save(name, schedule, members)
  return 1
end

-- `values` has a batch's record as JSON. An unfinished batch is first restored as open and empty,
-- and its ids then join it one by one. The same batch in the state "closed" closes it. Returns -1
-- if an unfinished batch cannot be restored, because another batch has its name.
function restore.batch(values)
  local exported = cjson.decode(values[1])
  features.check(queue, "batch")
  local batch = batches.find(exported.name)
  queue.refuse_if_full()
  if not batch and exported.state ~= "closed" then
    batches.create(exported)
    return 1
  elseif batch and batch.completion_id ~= exported.completion_id then
    return exported.state == "complete" and 0 or -1
  elseif batch and batch.state == "open" and exported.state == "closed" then
    batch.state, batch.frozen_state = "closed", nil
    batches.save(batch)
  end
  return 0
end

return restore
