-- Wakes the clients that wait for the end of a message, as `qctl wait` does.
--
-- The sorted set `waits` has each awaited id, scored by when that registration expires. When a
-- script ends, fails or quarantines the message of such an id, it adds an entry to the stream
-- `endings`. The waiting clients block on that stream. Both Redis keys are only hints, and expire:
-- a waiting client also polls every few seconds.
local clock = require("lib.util.clock")
local is_allowed = require("lib.util.is_allowed")
local queue = require("lib.queue")

local waits = KEYS[queue.WAITS_POSITION]
local endings = KEYS[23]
local waiters = {}

local KEEP_MS = 60000

-- Announces `final_state` for each of the `ids` that a client is waiting for.
function waiters.wake(ids, final_state)
  if not (is_allowed("ZSCORE", waits, "") and is_allowed("PEXPIRE", endings, "60000")) then
    -- A producer may lack these rights. It gets here when it notices that another client has taken
    -- messages.
    return
  end
  for _, id in ipairs(ids) do
    if redis.call("ZSCORE", waits, id) then
      redis.pcall("XADD", endings, "MAXLEN", "~", 1000, "*", "id", id, "ending", final_state)
      redis.pcall("PEXPIRE", endings, KEEP_MS)
    end
  end
end

-- Adds the id to `waits`, unless its registration has over half of its time left. Also removes some
-- expired registrations.
local function register(id)
  if (tonumber(redis.call("ZSCORE", waits, id)) or 0) < clock.ms + KEEP_MS / 2 then
    local expired_count = redis.call("ZCOUNT", waits, "-inf", clock.ms_text)
    redis.call("ZADD", waits, clock.digits(clock.ms + KEEP_MS), id)
    redis.call("PEXPIRE", waits, KEEP_MS)
    if expired_count > 0 then
      redis.call("ZREMRANGEBYRANK", waits, 0, math.min(expired_count, 100) - 1)
    end
  end
end

-- Registers a wait for the id. Returns false if the user may not read or write the Redis keys for
-- that. The client then has to poll.
function waiters.add(id)
  return is_allowed("XRANGE", endings, "0-1", "0-1") and is_allowed("PEXPIRE", endings, "60000")
    and (pcall(register, id))
end

return waiters
