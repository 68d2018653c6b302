-- Counts a batch that has vanished from the outbox as lost or as delivered. See lib/transfer/outbox.lua.
--
-- KEYS   the queue's
-- ARGV   `outbox_vanished` as the caller has read it; how many of its messages never arrived
-- Reply  none
-- Cost   O(1)
-- Repeat safe
local queue = require("lib.queue")

local meta = queue.keys.meta

queue.open()

if redis.call("HGET", meta, "outbox_vanished") == ARGV[1] then
  queue.run_even_if_full()
  queue.count("outbox_lost", tonumber(ARGV[2]))
  redis.call("HDEL", meta, "outbox_vanished")
end
