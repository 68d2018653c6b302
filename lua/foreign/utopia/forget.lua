-- Drops the sightings of pids that have left processing.
--
-- KEYS   the queue's; utopia-seen
-- ARGV   HSCAN cursor; when the last whole pass over processing began, in ms
-- Reply  the next cursor
-- Cost   one page of the hash
-- Repeat safe
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

local seen, cursor, began = KEYS[queue.PARTS + 1], ARGV[1], tonumber(ARGV[2])

queue.open()
queue.expect(seen, "hash")

local page, gone = redis.call("HSCAN", seen, cursor, "COUNT", bounds.COUNT), {}
for i = 1, #page[2], 2 do
  if (tonumber(page[2][i + 1]:match(" (%d+)$")) or 0) < began then
    gone[#gone + 1] = page[2][i]
  end
end
bounds.call("HDEL", seen, gone)
return page[1]
