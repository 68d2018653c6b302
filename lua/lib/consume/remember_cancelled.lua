-- Remembers cancelled claims, so that their owners get "cancelled" rather than "lost".
--
-- A cancel deletes the claim at once, so that no release can run the message again. The hash
-- `cancels` keeps the claim's header for an hour, with the time of the cancel in the deadline
-- field.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local incremental_scan = require("lib.util.incremental_scan")
local queue = require("lib.queue")

local KEEP_MS = 3600000

-- Each of the `cancelled` claims has a `handle` (its receipt), an `id`, an `attempt` and perhaps an
-- `owner`. Each call also deletes some expired headers.
return function(cancelled)
  local fields, expired = {}, {}
  incremental_scan("cancels", 10 + #cancelled, 100, function(receipt, header)
    local claim = claims.parse(header)
    if not claim or claim.deadline + KEEP_MS < clock.ms then
      expired[#expired + 1] = receipt
    end
  end)
  for i, claim in ipairs(cancelled) do
    fields[2 * i - 1] = claim.handle
    fields[2 * i] = claims.header_start(clock.ms_text, "0", claim.attempt, claim.owner or "")
      .. "\t" .. claim.id
  end
  bounds.call_chunked("HSET", queue.redis_keys.cancels, fields)
  bounds.call_chunked("HDEL", queue.redis_keys.cancels, expired)
  redis.call("PEXPIRE", queue.redis_keys.cancels, KEEP_MS)
end
