-- The markers that keep a job from being copied twice between cluster slots. They are members of
-- the sorted set `utopia-moved`, each scored by its expiry.
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local markers = {
  redis_key = KEYS[queue.KEY_COUNT + 2],
  UNFINISHED_MS = 30 * 24 * 3600 * 1000, -- while the original job may still exist
  -- After the original is deleted. Only a caller that read it in the last minute can still copy it.
  FINISHED_MS = 3600 * 1000,
}

-- Returns a job's two markers. The body marker is the main one, because a pid may be used again.
-- The pid marker is for when the body is already gone.
function markers.names(pid, digest)
  return "pid:" .. pid, "body:" .. digest
end

function markers.exists(marker)
  return redis.call("ZSCORE", markers.redis_key, marker) ~= false
end

-- Whether the body marker shows that a body read at `read_at` was copied already. A body that was
-- read after the original's deletion is another message with the same bytes.
function markers.covers(marker, read_at)
  local expiry = redis.call("ZSCORE", markers.redis_key, marker)
  return expiry and expiry - markers.FINISHED_MS >= read_at
end

-- Returns the time that is this many milliseconds from now, as digits.
function markers.expiry_in(milliseconds)
  return clock.digits(clock.ms + milliseconds)
end

return markers
