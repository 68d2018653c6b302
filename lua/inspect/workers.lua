-- Reads a page of the workers' reports (see report.lua). It changes nothing.
--
-- Used by  `qctl workers`, and other commands that show workers or the progress of jobs.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1  the ZSCAN cursor
--          2  whether to return the progress of the workers' jobs (0|1)
-- Reply    1  the next cursor
--          2  a row for each worker: its id, whether it is alive (0|1), its report and its progress
-- Cost     O(page).
-- Repeat   Safe.
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local cursor = ARGV[1]
local with_progress = ARGV[2] == "1"

queue.open()
queue.check_key_type(redis_keys.workers, "zset")
queue.check_key_type(redis_keys.reports, "hash")

local page = redis.call("ZSCAN", redis_keys.workers, cursor, "COUNT", with_progress and 20 or 500)
local rows = {}
for i = 1, #page[2], 2 do
  local id = page[2][i]
  rows[#rows + 1] = {
    id,
    tonumber(page[2][i + 1]) > clock.ms and 1 or 0,
    redis.call("HGET", redis_keys.reports, id) or "",
    with_progress and redis.call("HGET", redis_keys.reports, id .. ":progress") or "",
  }
end
return { page[1], rows }
