-- Keeps the counts of batches. Each id of a batch is in exactly one count, which depends only on
-- the id's index record. So the counts change where the index changes, and nowhere else.
local batches = require("lib.batches.batches")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local queue = require("lib.queue")

local batch_counts = {}

local IS_FINAL_COUNT = { done = true, cancelled = true, purged = true, moved = true }

-- Returns the name of the count that an index record belongs in. If the id has several messages,
-- the message that is furthest from its end decides.
local function count_name_of(record_text)
  if record_text:find("\n[pbdc]") then
    return "remaining"
  elseif record_text:find("\nf", 1, true) then
    return "failed"
  elseif record_text:find("\nq", 1, true) then
    return "quarantined"
  end
  local final_state = record_text:match("\n=(%l+)")
  return IS_FINAL_COUNT[final_state] and final_state or "gone"
end

local changed_batches = {}

-- Moves ids from one count to another, in memory. Call `save_changes` afterwards.
--   records             the ids' index records
--   old_text, new_text  what each record was and what it has become. The lines after the first
--                       are enough
function batch_counts.move(records, old_text, new_text)
  local old_name, new_name = count_name_of(old_text), count_name_of(new_text)
  if old_name == new_name then
    return
  end
  -- The records of one script usually have the same tag, which saves a pattern match.
  local batch, tag = nil, nil
  for i = 1, #records do
    if not (batch and records[i]:find(tag, 1, true)) then
      batch = batches.unfinished_of(records[i])
      tag = batch and " #" .. batch.number .. "\n"
    end
    if batch then
      batch[old_name], batch[new_name] = batch[old_name] - 1, batch[new_name] + 1
      changed_batches[batch] = true
    end
  end
end

-- Stores the batches that `move` has changed, which may complete them.
function batch_counts.save_changes()
  for batch in pairs(changed_batches) do
    batches.save(batch)
  end
  changed_batches = {}
end

-- Counts messages that were just published with the batch's tag.
function batch_counts.add_published(batch, count)
  batch.total = batch.total + count
  batch.remaining = batch.remaining + count
  batches.save(batch)
end

-- Adds an id that has an index record to the batch, unless the id belongs to an unfinished batch
-- already. `batch` may be false. `publish_info` is used if the record's first line is empty.
function batch_counts.adopt(batch, id, publish_info)
  local record_text = redis.call("HGET", queue.redis_keys.ids, id)
  publish_info = record_text and (id_retention.publish_info(record_text) or publish_info)
  local can_join = batch and batch.state ~= "complete" and (publish_info or ""):find("^%S+ %d+$")
  if can_join and not batches.unfinished_of(record_text) then
    local count_name = count_name_of(record_text)
    index.set_first_line(id, record_text, publish_info .. " #" .. batch.number)
    batch.total = batch.total + 1
    batch[count_name] = batch[count_name] + 1
    batches.save(batch)
  end
end

return batch_counts
