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

-- `changes` is a flat list with the old and the new text of index records.
function batch_counts.apply(changes)
  local changed_batches = {}
  for i = 1, #changes, 2 do
    local batch = batches.unfinished_of(changes[i])
    if batch then
      local old_name, new_name = count_name_of(changes[i]), count_name_of(changes[i + 1])
      if old_name ~= new_name then
        batch[old_name] = batch[old_name] - 1
        batch[new_name] = batch[new_name] + 1
        changed_batches[batch] = true
      end
    end
  end
  for batch in pairs(changed_batches) do
    batches.save(batch)
  end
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
