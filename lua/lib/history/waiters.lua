-- Wakes the clients that wait for the end of a message.
--
-- The sorted set `waits` scores each awaited id by when its entry lapses. For such an id, a script
-- that ends, fails or quarantines its message adds an entry to the stream `endings`, on which the
-- waiters block. Both keys are mere hints that expire: a waiter also looks again every few seconds.
local clock = require("lib.util.clock")
local is_allowed = require("lib.util.is_allowed")
local queue = require("lib.queue")

local waits = KEYS[queue.WAITS]
local endings = KEYS[23]
local waiters = {}

local KEEP_MS = 60000

function waiters.wake(ids, ending)
  if not (is_allowed("ZSCORE", waits, "") and is_allowed("PEXPIRE", endings, "60000")) then
    return -- a producer has noticed that another client took these messages
  end
  for _, id in ipairs(ids) do
    if redis.call("ZSCORE", waits, id) then
      redis.pcall("XADD", endings, "MAXLEN", "~", 1000, "*", "id", id, "ending", ending)
      redis.pcall("PEXPIRE", endings, KEEP_MS)
    end
  end
end

local function register(id)
  if (tonumber(redis.call("ZSCORE", waits, id)) or 0) < clock.ms + KEEP_MS / 2 then
    local lapsed = redis.call("ZCOUNT", waits, "-inf", clock.now)
    redis.call("ZADD", waits, clock.digits(clock.ms + KEEP_MS), id)
    redis.call("PEXPIRE", waits, KEEP_MS)
    if lapsed > 0 then
      redis.call("ZREMRANGEBYRANK", waits, 0, math.min(lapsed, 100) - 1)
    end
  end
end

-- Returns false where the caller may not write or read streams. That caller has to poll.
function waiters.add(id)
  return is_allowed("XRANGE", endings, "0-1", "0-1") and is_allowed("PEXPIRE", endings, "60000")
    and (pcall(register, id))
end

return waiters
