-- Deletes from `utopia-seen` (see observe.lua) the pids that have left `processing`.
--
-- Used by  A sweep of the PHP workers' jobs, after a full pass over `processing`.
-- KEYS     The queue's Redis keys (see lib/queue.lua), then `utopia-seen`.
-- ARGV     1  the HSCAN cursor
--          2  when that pass began, in ms. A pid that was last seen before then is deleted
-- Reply    The next cursor.
-- Cost     One page of the hash.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

local seen = KEYS[queue.KEY_COUNT + 1]
local cursor = ARGV[1]
local pass_began_at = tonumber(ARGV[2])

queue.open()
queue.check_key_type(seen, "hash")

local page = redis.call("HSCAN", seen, cursor, "COUNT", bounds.COUNT)
local gone = {}
for i = 1, #page[2], 2 do
  local pid = page[2][i]
  local times = page[2][i + 1]
  local last_seen_at = tonumber(times:match(" (%d+)$")) or 0
  if last_seen_at < pass_began_at then
    gone[#gone + 1] = pid
  end
end
bounds.call_chunked("HDEL", seen, gone)
return page[1]
