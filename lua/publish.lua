-- Publishes a batch, each message at most once an id.
--
-- KEYS   the queue's
-- ARGV   queue name as JSON, priority (0|1), delay in ms, the earliest time in ms (0 for any),
--        track (0|1), whether any has a key (0|1), whether the caller can migrate the queue (0|1),
--        then for each message its id, its fingerprint ("" if it is published without an id) and
--        the envelope's members after the timestamp
-- Reply  how many messages it handled; what the caller is to do before it sends the rest ("" or
--        "migrate"); a flat list of position (from 0), "existing" or "conflict", and the state of
--        that id's message. All other handled messages are enqueued
-- Cost   O(batch), which the caller bounds by count and bytes
-- Repeat safe for messages with a fingerprint
local clock = require("lib.util.clock")
local publish = require("lib.produce.publish")
local queue = require("lib.queue")

local terms = {
  priority = ARGV[2] == "1",
  due = math.max(clock.ms + tonumber(ARGV[3]), tonumber(ARGV[4])),
  track = ARGV[5] == "1",
  has_keys = ARGV[6] == "1",
  may_ask = ARGV[7] == "1",
  may_stop = true,
}

queue.open("pending", "delayed", "waiting")

return publish.batch(ARGV[1], ARGV, 8, terms)
