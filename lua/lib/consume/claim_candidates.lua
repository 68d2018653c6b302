-- What a claim sees at the front of a queue. Nothing here writes.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local envelope = require("lib.format.envelope")
local queue = require("lib.queue")

local keys = queue.keys
local claim_candidates = {}

-- Returns why it stopped, the readable messages as a flat list of id, attempt and envelope, the
-- unreadable entries, and how long the messages have waited, as lib/stats/record_durations.lua takes that.
function claim_candidates.choose(count, max_attempts, holding)
  local chosen, unreadable, waits, bytes = { nil, nil, nil }, {}, { nil, nil }, 0
  local last, previous = 0, nil
  if count < 1 then
    return "enough", chosen, unreadable, waits
  end
  for position = 1, bounds.COUNT do
    local text = redis.call("LINDEX", keys.pending, -position)
    if not text then
      return "empty", chosen, unreadable, waits
    end
    local id, spent, since, has_marks = envelope.read(text)
    if id then
      local is_suspect = spent > 0 and spent + 1 >= max_attempts
      if is_suspect then
        local attempt_fields = require("lib.format.attempt_fields")
        is_suspect = not attempt_fields.was_rejected(text, spent)
      end
      local n = #chosen
      if is_suspect and (holding or n > 0) then
        return "suspect", chosen, unreadable, waits
      end
      chosen[n + 1], chosen[n + 2], chosen[n + 3] = id, spent + 1, text
      if has_marks then
        local ready_at = require("lib.format.ready_at")
        since = ready_at.read(text) or since
      end
      local seconds = since ~= previous and tonumber(since)
      if seconds and seconds >= 1 then -- an envelope's times are whole seconds
        local ms = clock.ms - clock.ms % 1000 - 1000 * seconds
        last, previous = last + 2, since
        waits[last - 1], waits[last] = ms > 0 and ms or 0, 1
      elseif previous and since == previous then
        waits[last] = waits[last] + 1
      end
      if is_suspect then
        return "alone", chosen, unreadable, waits
      elseif n + 3 == 3 * count then
        return "enough", chosen, unreadable, waits
      end
    elseif envelope.is_igbinary(text) then
      return "igbinary", chosen, unreadable, waits
    else
      unreadable[#unreadable + 1] = text
    end
    bytes = bytes + #text
    if bytes >= bounds.BYTES then
      break
    end
  end
  return "bound", chosen, unreadable, waits
end

-- What a waiting caller needs: milliseconds until the next delayed message is due (-1 for none),
-- and how many messages can still come up without an operator's help, or are in the outbox.
function claim_candidates.outlook()
  local due = redis.call("ZRANGE", keys.delayed, 0, 0, "WITHSCORES")[2]
  local outstanding = redis.call("LLEN", keys.pending) + redis.call("ZCARD", keys.delayed)
    + redis.call("ZCOUNT", keys.leases, "-inf", "(+inf")
  if queue.orders and outstanding == 0 then -- a sweep frees these keys
    local order_entries = require("lib.ordering.order_entries")
    outstanding = redis.call("HLEN", keys.followers) > 0
      and select(2, order_entries.counts()) + order_entries.stranded() or 0
  end
  if keys.outbox and redis.call("TYPE", keys.outbox).ok == "hash" then
    outstanding = outstanding + 1
  end
  return due and math.max(0, math.min(due - clock.ms, 1e12)) or -1, outstanding
end

return claim_candidates
