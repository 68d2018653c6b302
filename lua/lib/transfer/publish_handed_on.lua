-- Publishes the messages of a hand-on. Their job has ended, so no client is left to report a
-- conflict to. A conflicting message is therefore quarantined, and a duplicate is noted in the
-- journal.
local insert_messages = require("lib.transfer.insert_messages")
local publish = require("lib.produce.publish")
local queue = require("lib.queue")
local record_event = require("lib.history.record_event")
local write_journal = require("lib.history.write_journal")

local VALUES_PER_MESSAGE = 3 -- in `transfer.flat`

-- `source` is the name of the job's queue, and `name_json` is this queue's name as a JSON string.
-- If a `batch` is given, the messages join it. Returns the number of messages, and the number of
-- conflicts.
return function(transfer, source, name_json, batch)
  local conflicts, existing = {}, {}
  local reason = "conflict: " .. source .. " handed it on, and its id has other content or key here"
  local function on_conflict(id, envelope_text)
    local message = {
      id = id, envelope = envelope_text, reason = reason, target_part = "quarantine",
      ticket = true, -- so that the message blocks its ordering key
    }
    table.insert(conflicts, message)
    insert_messages({ message })
    if batch then -- so that the quarantined message holds back the completion
      local batch_counts = require("lib.batches.batch_counts")
      batch_counts.adopt(batch, id)
    end
  end
  local options = {
    due = 0, has_keys = transfer.has_keys, on_conflict = on_conflict, batch = batch,
  }
  -- Messages with ordering keys are published one by one, so that a conflict gets its order entry
  -- at the right position.
  local step = transfer.has_keys and VALUES_PER_MESSAGE or #transfer.flat
  for i = 1, #transfer.flat, step do
    local values = { unpack(transfer.flat, i, i + step - 1) }
    -- See the reply of publish.lua.
    local not_enqueued = publish.chunk(name_json, values, 1, options)[3]
    for n = 1, #not_enqueued, 3 do
      local position = not_enqueued[n]
      local status = not_enqueued[n + 1]
      if status ~= "conflict" then
        existing[#existing + 1] = { id = values[VALUES_PER_MESSAGE * position + 1] }
      end
    end
  end
  queue.add_to_counter("arrived", #conflicts)
  queue.add_to_counter("quarantined", #conflicts)
  if #conflicts > 0 then
    -- Only the journal is written, because the id's outcome belongs to the message that was here
    -- first.
    write_journal("quarantined", conflicts, reason)
  end
  record_event("existing", existing, source .. " handed it on, and it was published here before")
  return #transfer.flat / VALUES_PER_MESSAGE, #conflicts
end
