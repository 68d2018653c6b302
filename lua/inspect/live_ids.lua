-- Reads a page of the index, and returns only the ids that have a live message. It changes nothing.
--
-- Used by  `qctl export` and `qctl import`, to find the messages that moved during a walk.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the HSCAN cursor
-- Reply    1  the next cursor
--          2  a flat list of id and record
-- Cost     Bounded: about 2,000 records.
-- Repeat   Safe.
local id_retention = require("lib.index.id_retention")
local queue = require("lib.queue")

local cursor = ARGV[1]

queue.open()

local next_cursor, page = unpack(redis.call("HSCAN", queue.redis_keys.ids, cursor, "COUNT", 2000))
local live = {}
for i = 1, #page, 2 do
  if id_retention.has_location(page[i + 1]) then
    live[#live + 1], live[#live + 2] = page[i], page[i + 1]
  end
end
return { next_cursor, live }
