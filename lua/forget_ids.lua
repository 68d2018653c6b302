-- Deletes the records of ids, so that those ids can be published again. The record of an id with a
-- live message is kept.
--
-- Used by  `qctl purge --forget-ids`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1...  the ids
-- Reply    How many records were deleted.
-- Cost     O(ids), which the caller bounds.
-- Repeat   Safe.
local id_retention = require("lib.index.id_retention")
local index_record = require("lib.index.index_record")
local lookup = require("lib.index.lookup")
local queue = require("lib.queue")

local ids = ARGV

queue.open("pending", "claims", "waiting", "failed", "quarantine")

queue.run_even_if_full()
local forgotten = 0
for i, record_text in ipairs(redis.call("HMGET", queue.redis_keys.ids, unpack(ids))) do
  local is_live = false
  if record_text and id_retention.has_location(record_text) then
    local found, _, is_unlocated = lookup.find(ids[i], record_text)
    is_live = #found > 0 or is_unlocated
  end
  if record_text and not is_live then
    id_retention.mark_gone(ids[i], index_record.parse(record_text))
    forgotten = forgotten + redis.call("HDEL", queue.redis_keys.ids, ids[i])
  end
end
return forgotten
