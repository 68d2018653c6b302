-- Opens, closes or deletes a batch (see lib/batches/batches.lua).
--
-- Used by  `qctl publish --batch` ("open" and "close"), and `qctl purge` ("freeze" and "abandon").
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the action (see below)
--          2  the batch's name
--          3  for "open", the new batch's `queue`, `next_queue`, `completion_id`, `opened_at` and
--             `transfer_options` as JSON. For the other actions, the batch's `opened_at`
-- Reply    The batch's record as JSON, or nil if there is no such batch. For "open", nil means that
--          the name belongs to a batch whose record has expired.
-- Cost     O(1).
-- Repeat   Safe.
--
-- The actions:
--   "open"     Creates the batch if it does not exist. If the batch is open already, a new
--              `next_queue` replaces the old one, and a freeze ends.
--   "close"    Closes an open batch, which completes it if all its messages have ended.
--   "freeze"   Keeps the batch open, while a purge moves its messages to a backup. To its
--              publisher, the batch then counts as deleted.
--   "abandon"  Deletes a batch that can never complete by itself: an open batch with no message
--              left, or a batch that counts more messages than the queue has.
local batches = require("lib.batches.batches")
local clock = require("lib.util.clock")
local count_messages = require("lib.states.count_messages")
local features = require("lib.settings.features")
local id_retention = require("lib.index.id_retention")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local write_journal = require("lib.history.write_journal")

local action = ARGV[1]
local name = ARGV[2]

queue.open("pending", "claims", "delayed", "waiting", "failed", "quarantine")
features.check(queue, "batch")
local batch = batches.find(name)

if action == "open" then
  local wanted = cjson.decode(ARGV[3])
  local name_record = not batch and redis.call("HGET", queue.redis_keys.ids, batches.name_id(name))
  if name_record and not id_retention.is_expired(name_record, policy.read().id_retention) then
    return nil
  end
  queue.refuse_if_full()
  if not batch then
    batch = wanted
    batch.name, batch.state, batch.published_at = name, "open", clock.ms
    batches.create(batch)
  elseif batch.state == "open" then
    batch.next_queue = wanted.next_queue ~= "" and wanted.next_queue or batch.next_queue
    batch.frozen_state = nil
    batches.save(batch)
  end
  return cjson.encode(batch)
end

queue.run_even_if_full()
if not (batch and batch.opened_at == tonumber(ARGV[3]))
  or action == "close" and batch.frozen_state then
  return nil
elseif action == "close" and batch.state == "open" then
  batch.state = "closed"
  batches.save(batch)
elseif action == "freeze" and batch.state ~= "complete" then
  batch.frozen_state = batch.frozen_state or batch.state
  batch.state = "open"
  batches.save(batch)
elseif action == "abandon" then
  local unended = batches.count_unended(batch)
  if batch.state == "open" and unended <= 0 or unended > count_messages() then
    batches.delete(batch)
    write_journal("batch", {}, name .. " was deleted by a purge, and will not complete")
    return nil
  end
end
return cjson.encode(batch)
