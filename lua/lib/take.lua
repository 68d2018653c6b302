-- Takes messages from the front of pending. claim.lua describes the arguments and the reply.
local bounds = require("lib.bounds")
local claims = require("lib.claims")
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local envelope = require("lib.envelope")
local pending = require("lib.pending")
local queue = require("lib.queue")

local keys = queue.keys

-- Reads ahead without writing. Returns why it stopped, the readable messages as a flat list of
-- id, attempt and envelope, and the unreadable entries.
local function choose(count, max_attempts, holding)
  local chosen, unreadable, bytes = {}, {}, 0
  for position = 1, bounds.COUNT do
    local text = redis.call("LINDEX", keys.pending, -position)
    if not text then
      return "empty", chosen, unreadable
    end
    local id, spent = envelope.read(text)
    if id then
      local is_suspect = spent > 0 and spent + 1 >= max_attempts
        and not envelope.was_rejected(text, spent)
      local n = #chosen
      if is_suspect and (holding or n > 0) then
        return "suspect", chosen, unreadable
      end
      chosen[n + 1], chosen[n + 2], chosen[n + 3] = id, spent + 1, text
      if is_suspect then
        return "alone", chosen, unreadable
      elseif n + 3 == 3 * count then
        return "enough", chosen, unreadable
      end
    elseif envelope.is_igbinary(text) then
      return "igbinary", chosen, unreadable
    else
      unreadable[#unreadable + 1] = text
    end
    bytes = bytes + #text
    if bytes >= bounds.BYTES then
      break
    end
  end
  return "bound", chosen, unreadable
end

-- What a waiting caller needs: milliseconds until the next delayed message is due (-1 for none),
-- and how many messages can still come up without an operator's help.
local function outlook()
  local due = redis.call("ZRANGE", keys.delayed, 0, 0, "WITHSCORES")[2]
  return due and math.max(0, math.min(due - clock.ms, 1e12)) or -1,
    redis.call("LLEN", keys.pending) + redis.call("ZCARD", keys.delayed)
      + redis.call("ZCOUNT", keys.leases, "-inf", "(+inf")
end

return function(settings, count, lease, owner, nonce, holding)
  if settings.paused then
    pending.pass_on(false)
    return { "paused", {}, 0, 0, outlook() }
  elseif count == 0 then
    pending.pass_on(true)
    return { "enough", {}, 0, 0, -1, -1 }
  end
  local broken = delayed.promote()
  local stop, chosen, unreadable = choose(count, settings.max_attempts, holding)

  if #unreadable > 0 then
    queue.need("quarantine")
  end

  local deadline = lease > 0 and clock.ms + lease or 0
  local score, fields, leases = claims.score(deadline), {}, {}
  local prefix = clock.stamp .. "-" .. nonce .. "-%03d"
  local taken, header_attempt, header, tracked = #chosen / 3, nil, nil, nil
  if queue.tracks then
    tracked = {}
    local tracks_all = redis.call("HGET", keys.meta, "track") == "1"
    for n = 1, taken do
      local is_tracked = tracks_all
        or redis.call("HGET", keys.outcomes, "state:" .. chosen[3 * n - 2])
      tracked[#tracked + 1] = is_tracked and prefix:format(n - 1) or nil
    end
  end
  for n = 1, taken do
    local receipt = prefix:format(n - 1)
    local id, attempt, text = chosen[3 * n - 2], chosen[3 * n - 1], chosen[3 * n]
    if attempt ~= header_attempt then
      header_attempt, header = attempt, claims.header_before_id(deadline, lease, attempt, owner)
    end
    fields[4 * n - 3], fields[4 * n - 2] = receipt, header .. id
    fields[4 * n - 1], fields[4 * n] = receipt .. claims.ENVELOPE, text
    local last_first = 2 * (taken - n) -- a small sorted set is searched from its start
    leases[last_first + 1], leases[last_first + 2] = score, receipt
    chosen[3 * n - 2] = receipt
  end

  if #unreadable > 0 then
    local journal = require("lib.journal")
    local parked = require("lib.parked")
    local reason = "unreadable: not a JSON object with a pid and a payload"
    for i, text in ipairs(unreadable) do
      unreadable[i] = { envelope = text, owner = owner, unreadable = true, reason = reason }
      parked.add(keys.quarantine, unreadable[i])
    end
    journal("quarantined", unreadable, reason)
  end
  bounds.call("HSET", keys.claims, fields)
  bounds.call("ZADD", keys.leases, leases)
  if taken + #unreadable > 0 then
    redis.call("LTRIM", keys.pending, 0, -(taken + #unreadable) - 1)
  end
  queue.count("claimed", taken)
  queue.count("quarantined", #unreadable)

  local due_in, outstanding = -1, -1
  if stop == "empty" then
    due_in, outstanding = outlook()
    stop = due_in == 0 and "bound" or outstanding == 0 and not queue.is_stamped and "absent" or stop
  end
  -- A caller that could take nothing would only wake itself.
  pending.pass_on(stop ~= "empty" and taken + #unreadable > 0)
  return { stop, chosen, deadline, #unreadable + broken, due_in, outstanding, tracked }
end
