-- Publishes a chunk of messages. A message whose id was published before is not enqueued again. The
-- work is done in lib/produce/publish.lua.
--
-- Used by  `qctl publish`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the queue's name, as a JSON string
--          2     priority: whether the messages go to the front (0|1)
--          3     the delay in ms
--          4     the earliest time to run in ms, or 0
--          5     whether to track the outcomes (0|1)
--          6     whether any message has an ordering key (0|1)
--          7     whether the caller can run migrate.lua (0|1)
--          8     "NUMBER OPENED_AT" of the batch that the messages join, or 0
--          9...  three values for each message: its id; its fingerprint, or "" if it is published
--                without an id; and the JSON members of its envelope after the timestamp
-- Reply    1  how many messages were handled. The caller sends the rest again
--          2  why the script stopped early: "", "migrate" if the caller must run migrate.lua,
--             "closed" if a message is new and its batch is closed, or "deleted" if the batch is
--             gone
--          3  a flat list with three values for each handled message that was not enqueued: its
--             position (from 0), its status, and the state of that id's message. The status is
--             "existing", "conflict", or "outside" for an existing id that is not in the batch
-- Cost     O(chunk), which the caller bounds by count and bytes.
-- Repeat   Safe for messages with a fingerprint. The others are enqueued again.
local clock = require("lib.util.clock")
local publish = require("lib.produce.publish")
local queue = require("lib.queue")

local FIRST_MESSAGE = 9 -- the position in ARGV

local name_json = ARGV[1]
local options = {
  priority = ARGV[2] == "1",
  due = math.max(clock.ms + tonumber(ARGV[3]), tonumber(ARGV[4])),
  track = ARGV[5] == "1",
  has_keys = ARGV[6] == "1",
  can_migrate = ARGV[7] == "1",
  may_stop_early = true,
}

queue.open("pending", "delayed", "waiting")

if ARGV[8] ~= "0" then
  local batches = require("lib.batches.batches")
  local number, opened_at = ARGV[8]:match("(%d+) (%d+)")
  local batch = queue.uses_batches and batches.read(number)
  -- After a delete of the queue, the numbers start again. The time tells such batches apart.
  if not batch or batch.opened_at ~= tonumber(opened_at) or batch.frozen_state then
    return { 0, "deleted", {} }
  end
  batch.published_at = clock.ms
  options.batch, options.only_repeats = batch, batch.state ~= "open"
end

return publish.chunk(name_json, ARGV, FIRST_MESSAGE, options)
