-- Takes messages from the front of pending. claim.lua describes the arguments and the reply.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local claim_candidates = require("lib.consume.claim_candidates")
local index = require("lib.index.index")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

local keys = queue.keys

local LOOK_FOR_ROOM_MS = 200

return function(settings, count, lease, owner, nonce, holding, is_full)
  if settings.paused then
    pending.pass_on(false)
    return { "paused", {}, 0, 0, claim_candidates.outlook() }
  elseif count == 0 then
    pending.pass_on(true)
    return { "enough", {}, 0, 0, -1, -1 }
  elseif is_full and (redis.call("LLEN", keys.pending) > 0 or claim_candidates.outlook() == 0) then
    pending.pass_on(false)
    return { "maxmemory", {}, 0, 0, LOOK_FOR_ROOM_MS, -1 }
  end
  local limits, verdict
  if queue.limits then
    limits = require("lib.settings.limits")
    verdict = limits.judge()
  end
  local broken = 0
  if redis.call("ZCOUNT", keys.delayed, "-inf", clock.now) > 0 then
    local delayed = require("lib.states.delayed")
    broken = delayed.promote()
  end
  local allowed = verdict and math.min(count, verdict.allowed) or count
  local stop, chosen, unreadable, waits = claim_candidates.choose(allowed, settings.max_attempts, holding)

  if #unreadable > 0 then
    queue.need("quarantine")
  end

  local deadline = lease ~= "0" and clock.ms + lease or 0
  local digits = clock.digits(deadline)
  local score, fields, leases = claims.score(digits), { nil, nil, nil, nil }, { nil, nil }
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
  local ids, receipts, key_of = { nil }, { nil }, nil
  if queue.orders then
    key_of = require("lib.format.ordering_key_of")
  end
  for n = 1, taken do
    local receipt = prefix:format(n - 1)
    local id, attempt, text = chosen[3 * n - 2], chosen[3 * n - 1], chosen[3 * n]
    if attempt ~= header_attempt then
      header_attempt, header = attempt, claims.header_start(digits, lease, attempt, owner)
    end
    local key = key_of and key_of(text)
    fields[4 * n - 3] = receipt
    fields[4 * n - 2] = key and header .. "\31" .. key .. "\t" .. id or header .. "\t" .. id
    fields[4 * n - 1], fields[4 * n] = receipt .. claims.ENVELOPE, text
    local last_first = 2 * (taken - n) -- a small sorted set is searched from its start
    leases[last_first + 1], leases[last_first + 2] = score, receipt
    chosen[3 * n - 2], ids[n], receipts[n] = receipt, id, receipt
  end

  if #unreadable > 0 then
    local write_journal = require("lib.history.write_journal")
    local dead_letters = require("lib.states.dead_letters")
    local reason = "unreadable: not a JSON object with a pid and a payload"
    for i, text in ipairs(unreadable) do
      unreadable[i] = { envelope = text, owner = owner, unreadable = true, reason = reason }
      dead_letters.add("quarantine", unreadable[i])
    end
    write_journal("quarantined", unreadable, reason)
  end
  bounds.call("HSET", keys.claims, fields)
  bounds.call("ZADD", keys.leases, leases)
  if taken + #unreadable > 0 then
    index.move(ids, "pending", nil, "claimed", receipts)
    redis.call("LTRIM", keys.pending, 0, -(taken + #unreadable) - 1)
  end
  queue.count("claimed", taken)
  queue.count("quarantined", #unreadable)

  local due_in, outstanding = -1, -1
  if verdict then
    if stop == "enough" and allowed < count then
      stop = redis.call("LLEN", keys.pending) > 0 and verdict.name or "empty"
    end
    local look_in = limits.charge(verdict, taken, stop == "rate")
    due_in = stop == verdict.name and look_in or -1
  end
  if stop == "empty" then
    due_in, outstanding = claim_candidates.outlook()
    stop = due_in == 0 and "bound" or outstanding == 0 and not queue.is_stamped and "absent" or stop
  end
  -- A caller that could take nothing would only wake itself.
  pending.pass_on(stop ~= "empty" and taken + #unreadable > 0)
  return { stop, chosen, deadline, #unreadable + broken, due_in, outstanding, waits, tracked }
end
