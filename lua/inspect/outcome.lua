-- Reads what the queue keeps about an id: its index record, its outcome and its result.
--
-- For a wait, the script also makes two writes, where the server allows them. It registers the
-- client to be woken (see lib/history/waiters.lua). And it marks a cancel as reported, so that a
-- late ack can no longer override the cancel (see lib/consume/record_done.lua).
--
-- Used by  `qctl wait` and `qctl status`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the id
--          2  0 to only read, 1 for a wait, or 2 for a wait whose message is known to be live
-- Reply    1  whether the queue uses tracking (0|1)
--          2  whether the queue tracks all its messages (0|1)
--          3  the id's index record, or nil
--          4  the outcome as JSON, or nil
--          5  the result, or nil
--          6  the time in ms if the client will be woken, or nil
--          7  whether the user may read messages (0|1)
-- Cost     O(1).
-- Repeat   Safe.
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local is_allowed = require("lib.util.is_allowed")
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")
local taken_externally = require("lib.history.taken_externally")
local waiters = require("lib.history.waiters")

local redis_keys = queue.redis_keys
local id = ARGV[1]
local is_wait = ARGV[2] ~= "0"
local is_live = ARGV[2] == "2"

queue.open()

local tracks_all, retention = outcomes.settings()
local record_text = redis.call("HGET", redis_keys.ids, id)
local outcome = queue.uses_tracking and outcomes.read(id)
if outcome and outcome.bytes and outcome.at + retention <= clock.ms then
  outcome = nil -- expired, but not pruned yet
elseif outcome and outcome.state == "open" and taken_externally.is_queue_empty() then
  outcome.state = "gone"
elseif outcome and outcome.state == "cancelled" and is_wait and not outcome.is_told then
  outcome.is_told = true
  pcall(queue.run_even_if_full)
  redis.pcall("HSET", redis_keys.outcomes, "state:" .. id, cjson.encode(outcome))
end
if is_wait and record_text and record_text:find("\n=cancelled %S+$") then
  pcall(queue.run_even_if_full)
  redis.pcall("HSET", redis_keys.ids, id, record_text .. " told")
end
local will_wake = false
if is_wait and (is_live or record_text and id_retention.has_location(record_text)) then
  pcall(queue.run_even_if_full)
  will_wake = waiters.add(id)
end
return {
  queue.uses_tracking and 1 or 0,
  tracks_all and 1 or 0,
  record_text,
  outcome and cjson.encode(outcome) or false,
  outcome and redis.call("HGET", redis_keys.outcomes, "result:" .. id) or false,
  will_wake and clock.ms,
  is_allowed("XRANGE", redis_keys.failed, "0-1", "0-1") and 1 or 0,
}
