-- Shared: the markers that make a copy between slots happen once. Each is scored by its expiry.
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local markers = {
  key = KEYS[queue.PARTS + 2],
  UNFINISHED_MS = 30 * 24 * 3600 * 1000, -- the original may still be there
  FINISHED_MS = 3600 * 1000, -- only a sweep that read it in the last minute can still offer it
}

-- One marker names the body, since a pid may be used again. The other is for when the body is gone.
function markers.of(pid, digest)
  return "pid:" .. pid, "body:" .. digest
end

function markers.exists(marker)
  return redis.call("ZSCORE", markers.key, marker) ~= false
end

-- A body that was read after the original's deletion is another message with the same bytes.
function markers.covers(marker, read_at)
  local expiry = redis.call("ZSCORE", markers.key, marker)
  return expiry and expiry - markers.FINISHED_MS >= read_at
end

function markers.until_in(milliseconds)
  return clock.digits(clock.ms + milliseconds)
end

return markers
