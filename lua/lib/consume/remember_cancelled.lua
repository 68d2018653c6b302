-- Claims that were cancelled. Such a claim is gone at once, so that no release can retry it.
-- The hash `cancels` keeps its header for an hour, with the time of the cancel as its deadline.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local queue = require("lib.queue")
local incremental_scan = require("lib.util.incremental_scan")

local KEEP_MS = 3600000

return function(cancelled)
  local fields, old = {}, {}
  incremental_scan("cancels", 10 + #cancelled, 100, function(receipt, header)
    local claim = claims.parse(header)
    old[#old + 1] = (not claim or claim.deadline + KEEP_MS < clock.ms) and receipt or nil
  end)
  for i, claim in ipairs(cancelled) do
    fields[2 * i - 1] = claim.handle
    fields[2 * i] = claims.header_start(clock.now, "0", claim.attempt, claim.owner or "")
      .. "\t" .. claim.id
  end
  bounds.call("HSET", queue.keys.cancels, fields)
  bounds.call("HDEL", queue.keys.cancels, old)
  redis.call("PEXPIRE", queue.keys.cancels, KEEP_MS)
end
