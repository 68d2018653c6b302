-- Frees ordering keys whose head (their first message) is gone, so that their next messages can
-- run.
--
-- Used by  The end of a purge, a cancel or a move ("locked"); `qctl drain` ("stranded"); and
--          `qctl config --on-key-failure skip` ("due").
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the mode (see below)
--          2...  the mode's values
-- Reply    For "stranded":
--          1  how many order entries were handled
--          2  how many ordering keys were freed
--          For the other modes: whether more may be left (0|1).
-- Cost     O(order entries), bounded.
-- Repeat   Safe.
--
-- The modes:
--   "locked"    Frees the key locks of a finished removal (see lib/ordering/keyed_removal.lua). The
--               value is the removal's name.
--   "stranded"  Frees stranded keys. The values are the order entries of the heads that the caller
--               has searched for and not found.
--   "due"       Frees the keys that a sweep would free (see `ordering.unblock_keys`). No values.
local bounds = require("lib.util.bounds")
local keyed_removal = require("lib.ordering.keyed_removal")
local ordering = require("lib.ordering.ordering")
local queue = require("lib.queue")
local stranded_keys = require("lib.ordering.stranded_keys")

local mode = ARGV[1]
local values = bounds.arguments(2)

queue.open("pending", "claims", "leases", "delayed", "waiting")
queue.check_key_type(queue.redis_keys.removals, "zset")

queue.run_even_if_full()
if mode == "stranded" then
  return queue.uses_ordering and { stranded_keys.free(values) } or { #values, 0 }
elseif mode == "locked" then
  return queue.uses_ordering and keyed_removal.unlock_keys(values[1]) and 1 or 0
end
return queue.uses_ordering and ordering.unblock_keys() and 1 or 0
