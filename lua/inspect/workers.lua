-- Reads a page of what workers have reported (see report.lua). Changes nothing.
--
-- KEYS   the queue's
-- ARGV   the cursor of ZSCAN, whether to return their jobs' progress (0|1)
-- Reply  the next cursor, and a list of id, alive (0|1), report and progress
-- Cost   O(page)
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local keys = queue.keys
local cursor, with_progress = ARGV[1], ARGV[2] == "1"

queue.open()
queue.expect(keys.workers, "zset")
queue.expect(keys.reports, "hash")

local page = redis.call("ZSCAN", keys.workers, cursor, "COUNT", with_progress and 20 or 500)
local rows = {}
for i = 1, #page[2], 2 do
  local id = page[2][i]
  rows[#rows + 1] = {
    id, tonumber(page[2][i + 1]) > clock.ms and 1 or 0, redis.call("HGET", keys.reports, id) or "",
    with_progress and redis.call("HGET", keys.reports, id .. ":progress") or "",
  }
end
return { page[1], rows }
