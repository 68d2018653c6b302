-- Reads a page of the index, and keeps only the ids that have a live message. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   the cursor of HSCAN
-- Reply  the next cursor, and a flat list of id and record
-- Cost   bounded: about 2,000 records
local id_retention = require("lib.index.id_retention")
local queue = require("lib.queue")

queue.open()

local cursor, page = unpack(redis.call("HSCAN", queue.keys.ids, ARGV[1], "COUNT", 2000))
local live = {}
for i = 1, #page, 2 do
  if id_retention.has_place(page[i + 1]) then
    live[#live + 1], live[#live + 2] = page[i], page[i + 1]
  end
end
return { cursor, live }
