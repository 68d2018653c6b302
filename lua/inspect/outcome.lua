-- Reads what is kept about an id.
--
-- Its one write is for a wait that is told of a cancel: that answer then stands, whatever the job
-- still does (see lib/done.lua). Where it may not write, it only reads.
--
-- KEYS   the queue's
-- ARGV   the id, whether the caller is a wait (0|1)
-- Reply  whether the queue tracks (0|1), and all its messages (0|1); then the id's record, the
--        outcome as JSON and the result, each nil if there is none
-- Cost   O(1)
-- Repeat safe
local clock = require("lib.clock")
local outcomes = require("lib.outcomes")
local queue = require("lib.queue")
local vanished = require("lib.vanished")

local keys = queue.keys
local id, is_wait = ARGV[1], ARGV[2] == "1"

queue.open("ids")

local tracks_all, retention = outcomes.settings()
local record = queue.tracks and outcomes.read(id)
if record and record.bytes and record.at + retention <= clock.ms then
  record = nil
elseif record and record.state == "open" and vanished.all() then
  record.state = "gone"
elseif record and record.state == "cancelled" and is_wait and not record.is_told then
  record.is_told = true
  pcall(queue.run_even_if_full)
  redis.pcall("HSET", keys.outcomes, "state:" .. id, cjson.encode(record))
end
return {
  queue.tracks and 1 or 0, tracks_all and 1 or 0, redis.call("HGET", keys.ids, id),
  record and cjson.encode(record) or false,
  record and redis.call("HGET", keys.outcomes, "result:" .. id) or false,
}
