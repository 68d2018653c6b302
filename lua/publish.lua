-- Publishes a batch, each message at most once an id.
--
-- KEYS   the queue's
-- ARGV   queue name as JSON, priority (0|1), delay in ms, the earliest time in ms (0 for any),
--        track (0|1), whether any has a key (0|1), then for each message its id, its fingerprint
--        ("" to keep no record) and the envelope's members after the timestamp
-- Reply  a flat list of position (from 0) and "existing" or "conflict"; all others are enqueued
-- Cost   O(batch), which the caller bounds by count and bytes
-- Repeat safe for messages with a fingerprint
local clock = require("lib.clock")
local publish = require("lib.publish")
local queue = require("lib.queue")

local terms = {
  priority = ARGV[2] == "1",
  due = math.max(clock.ms + tonumber(ARGV[3]), tonumber(ARGV[4])),
  track = ARGV[5] == "1",
  has_keys = ARGV[6] == "1",
}

queue.open("pending", "ids", "delayed", "waiting")

return publish(ARGV[1], ARGV, 7, terms)
