-- Stores batches. Read this first for the model of a batch.
--
-- A batch is "open" while it is being published, then "closed", and then "complete" once all its
-- messages have ended. A dead letter has not ended. The hash `batches` has the batch's record as
-- JSON under "#NUMBER", and that number under "=NAME". The sorted set `completions` scores the
-- number by the time of the completion, or by +inf before then.
--
-- An id belongs to a batch if the first line of its index record ends with the tag "#NUMBER".
-- lib/batches/batch_counts.lua keeps the counts. A record has these fields:
--   number, name, queue, state
--   total, and each of COUNTS
--   opened_at, published_at, completed_at   times in ms. `published_at` is the publisher's latest
--                                           script
--   next_queue, completion_id               where the completion goes ("" for nowhere), and its id
--   frozen_state                            only while a purge moves the batch to a backup: the
--                                           state that the batch had before
--   transfer_options                        for the completion, as `outbox.add` takes them
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local batches = {
  COUNTS = { "remaining", "failed", "quarantined", "done", "cancelled", "purged", "moved", "gone" },
}
local records = {} -- by number, cached for the rest of the script. `false` means missing

-- Returns the batch with this number, which is given as digits. Returns false if the batch is
-- missing or damaged.
function batches.read(number)
  if records[number] == nil then
    local ok, batch = pcall(cjson.decode, redis.call("HGET", redis_keys.batches, "#" .. number))
    records[number] = ok and type(batch) == "table" and batch.number == number and batch
  end
  return records[number]
end

-- Returns the batch with this name, or false.
function batches.find(name)
  local number = redis.call("HGET", redis_keys.batches, "=" .. name)
  return number and batches.read(number)
end

-- Returns the number in the tag of an index record, or nil if the id belongs to no batch.
function batches.number_in(record_text)
  return record_text and record_text:match("^%S+ %d+ #(%d+)") or nil
end

-- Returns the batch that an index record belongs to, unless that batch is complete.
function batches.unfinished_of(record_text)
  local number = batches.number_in(record_text)
  local batch = number and batches.read(number)
  return batch and batch.state ~= "complete" and batch or nil
end

-- Counts the batch's messages that have not ended.
function batches.count_unended(batch)
  return batch.remaining + batch.failed + batch.quarantined
end

-- Counts the batches that the sorted set `completions` lacks, because that Redis key was lost.
function batches.count_unlisted()
  local record_count = math.floor(redis.call("HLEN", redis_keys.batches) / 2)
  return record_count - redis.call("ZCARD", redis_keys.completions)
end

local function add_completion_to_outbox(batch)
  local outbox = require("lib.transfer.outbox")
  local members = string.format('"payload":{"queue":%s,"batch":%s,"total":%.0f,"done":%.0f,'
    .. '"cancelled":%.0f,"purged":%.0f,"moved":%.0f,"gone":%.0f}',
    cjson.encode(batch.queue), cjson.encode(batch.name), batch.total, batch.done,
    batch.cancelled, batch.purged, batch.moved, batch.gone)
  -- The fingerprint is constant. If a failover or an import makes the batch complete again, the
  -- next queue then treats the second completion as a repeat, whatever its counts are.
  local transfer = { flat = { batch.completion_id, "batch", members } }
  outbox.add(transfer, 1, batch.next_queue, batch.transfer_options)
  queue.has_new_completion = true
end

-- Stores the batch. If the batch is closed and all its messages have ended, this completes it.
function batches.save(batch)
  if batch.state == "closed" and batches.count_unended(batch) <= 0 then
    local write_journal = require("lib.history.write_journal")
    if batch.next_queue ~= "" then
      add_completion_to_outbox(batch)
    end
    batch.state, batch.completed_at = "complete", clock.ms
    write_journal("batch", {},
      string.format("%s is complete: %.0f of %.0f done", batch.name, batch.done, batch.total))
  end
  redis.call("HSET", redis_keys.batches, "#" .. batch.number, cjson.encode(batch))
  if batch.completed_at then
    redis.call("ZADD", redis_keys.completions, clock.digits(batch.completed_at), batch.number)
  end
end

-- Stores a new batch, and gives it a number. A count that the batch lacks is 0.
function batches.create(batch)
  local features = require("lib.settings.features")
  features.enable(queue, "batch")
  -- The counter is stored with the index records, so no record can have a number above it.
  repeat
    batch.number = clock.digits(redis.call("HINCRBY", redis_keys.ids, queue.BATCH_FIELD, 1))
  until not redis.call("HGET", redis_keys.batches, "#" .. batch.number)
  batch.total = batch.total or 0
  for _, count_name in ipairs(batches.COUNTS) do
    batch[count_name] = batch[count_name] or 0
  end
  records[batch.number] = batch
  redis.call("ZADD", redis_keys.completions, "+inf", batch.number)
  redis.call("HSET", redis_keys.batches, "=" .. batch.name, batch.number)
  batches.save(batch)
end

function batches.delete(batch)
  redis.call("HDEL", redis_keys.batches, "#" .. batch.number, "=" .. batch.name)
  redis.call("ZREM", redis_keys.completions, batch.number)
  records[batch.number] = false
end

-- Returns the field of `ids` that keeps a batch's name in use after its record has expired. The
-- field begins with a control character, which no published id can have.
function batches.name_id(name)
  return "\1batch " .. name
end

return batches
