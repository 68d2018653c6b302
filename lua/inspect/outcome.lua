-- Reads what is kept about an id.
--
-- It writes only for a wait, and only where it may. It asks to be woken (see lib/history/waiters.lua). And
-- once a wait is told of a cancel, that answer stands, whatever the job still does (lib/consume/record_done.lua).
--
-- KEYS   the queue's
-- ARGV   the id; 0 to read, 1 for a wait, or 2 for a wait that knows that its message lives
-- Reply  whether the queue tracks (0|1), and all its messages (0|1); the id's record, the outcome
--        as JSON and the result, each nil if there is none; the time in ms if a wait will be woken;
--        whether the caller may read messages (0|1)
-- Cost   O(1)
-- Repeat safe
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local is_allowed = require("lib.util.is_allowed")
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")
local taken_externally = require("lib.history.taken_externally")
local waiters = require("lib.history.waiters")

local keys = queue.keys
local id, is_wait, is_live = ARGV[1], ARGV[2] ~= "0", ARGV[2] == "2"

queue.open()

local tracks_all, retention = outcomes.settings()
local stored, record = redis.call("HGET", keys.ids, id), queue.tracks and outcomes.read(id)
if record and record.bytes and record.at + retention <= clock.ms then
  record = nil
elseif record and record.state == "open" and taken_externally.all() then
  record.state = "gone"
elseif record and record.state == "cancelled" and is_wait and not record.is_told then
  record.is_told = true
  pcall(queue.run_even_if_full)
  redis.pcall("HSET", keys.outcomes, "state:" .. id, cjson.encode(record))
end
if is_wait and stored and stored:find("\n=cancelled %S+$") then
  pcall(queue.run_even_if_full)
  redis.pcall("HSET", keys.ids, id, stored .. " told")
end
local will_wake = false
if is_wait and (is_live or stored and id_retention.has_place(stored)) then
  pcall(queue.run_even_if_full)
  will_wake = waiters.add(id)
end
return {
  queue.tracks and 1 or 0, tracks_all and 1 or 0, stored, record and cjson.encode(record) or false,
  record and redis.call("HGET", keys.outcomes, "result:" .. id) or false, will_wake and clock.ms,
  is_allowed("XRANGE", keys.failed, "0-1", "0-1") and 1 or 0,
}
