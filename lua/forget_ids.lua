-- Deletes id records, so that those ids can be published again. An id whose message lives is kept.
--
-- KEYS   the queue's
-- ARGV   ids
-- Reply  how many it deleted
-- Cost   O(ids), which the caller bounds
-- Repeat safe
local id_retention = require("lib.index.id_retention")
local index_record = require("lib.index.index_record")
local lookup = require("lib.index.lookup")
local queue = require("lib.queue")

queue.open("pending", "claims", "waiting", "failed", "quarantine")

queue.run_even_if_full()
local forgotten = 0
for i, stored in ipairs(redis.call("HMGET", queue.keys.ids, unpack(ARGV))) do
  local is_live = false
  if stored and id_retention.has_place(stored) then
    local found, _, is_unlocated = lookup.find(ARGV[i], stored)
    is_live = #found > 0 or is_unlocated
  end
  if stored and not is_live then
    id_retention.clear_places(ARGV[i], index_record.parse(stored))
    forgotten = forgotten + redis.call("HDEL", queue.keys.ids, ARGV[i])
  end
end
return forgotten
