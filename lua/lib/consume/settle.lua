-- The fence that every settlement passes, and the record that makes its repeat harmless.
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local index = require("lib.index.index")
local queue = require("lib.queue")

local keys = queue.keys
local settle = {}

local REMEMBER_MS = "600000" -- ten minutes
local REMEMBER_COUNT = 50000
local PRUNE_EVERY = 50 -- settlements

local function remember(verb, receipts)
  local now, records = clock.now, { nil, nil }
  for i, receipt in ipairs(receipts) do
    records[2 * i - 1], records[2 * i] = now, receipt .. ":" .. verb
  end
  bounds.call("ZADD", keys.settled, records)
  redis.call("PEXPIRE", keys.settled, REMEMBER_MS)
  local size = redis.call("ZCARD", keys.settled)
  if size % PRUNE_EVERY < #receipts then
    local surplus = math.max(size - REMEMBER_COUNT,
      redis.call("ZCOUNT", keys.settled, "-inf", clock.digits(clock.ms - REMEMBER_MS)))
    if surplus > 0 then
      redis.call("ZREMRANGEBYRANK", keys.settled, 0, math.min(surplus, bounds.COUNT) - 1)
    end
  end
end

-- Returns the ids of the claims that are about to be acked, the claims that were replaced (each by
-- its position), and their bytes. Cuts `headers` short at the byte bound.
local function read_acked(receipts, headers)
  local ids, replaced, bytes, start, after = { nil }, nil, 0, nil, 0
  local find, sub = string.find, string.sub
  for i = 1, #headers do
    local header = headers[i]
    if bytes >= bounds.BYTES then
      headers[i] = nil
    elseif header and start and find(header, start, 1, true) == 1 then -- as those of one claim do
      ids[i] = sub(header, after)
    elseif header and header:byte() ~= 43 then -- "+"
      start = header:match("^[^\t]*\t[^\t]*\t[^\t]*\t[^\t]*\t")
      after = start and #start + 1
      ids[i] = start and sub(header, after) or ""
    elseif header then
      local replaced_claims = require("lib.produce.replaced_claims")
      replaced = replaced or {}
      replaced[i] = replaced_claims.read(receipts[i], header)
      ids[i], bytes = "", bytes + #(replaced[i] and replaced[i].envelope or "")
    end
  end
  return ids, replaced, bytes
end

-- Settles each receipt that still holds its claim. `move(claim)` puts the message in its new
-- place, and returns the status and any other bytes that it moved; without `move` the message
-- is dropped, as "acked". Returns a status for each receipt handled, which may be fewer than given,
-- the bytes that it moved, how many it settled, and their headers.
function settle.each(verb, receipts, move)
  local statuses, settled, seen, headers = { nil }, { nil }, {}, claims.headers(receipts)
  local bytes, passed, ids, replaced = 0, 0, nil, nil
  if not move then
    ids, replaced, passed = read_acked(receipts, headers)
  end
  if queue.orders and not move then
    local start_successors = require("lib.ordering.start_successors")
    local count, started = start_successors(headers)
    headers[count + 1], passed = nil, passed + started
  end
  for i, header in ipairs(headers) do
    local receipt, status = receipts[i], nil
    if seen[receipt] then
      statuses[i] = "already"
    elseif not header then
      local missing_claim_status = require("lib.consume.missing_claim_status")
      local known = redis.call("ZSCORE", keys.settled, receipt .. ":" .. verb)
      statuses[i] = known and "already" or missing_claim_status(receipt)
      if queue.orders and not known then
        local key_locks = require("lib.ordering.key_locks")
        local ordering = require("lib.ordering.ordering")
        local ticket = key_locks.ticket_of(receipt)
        passed = passed + (ticket and ordering.drop(ticket) or 0)
      end
    elseif not move then
      status, ids[#settled + 1] = "acked", ids[i] -- so `ids` ends up parallel to `settled`
      if replaced and replaced[i] then
        local replaced_claims = require("lib.produce.replaced_claims")
        replaced_claims.after_ack(replaced[i])
      end
    else
      local claim, text = claims.parse(header), claims.envelope(receipt)
      if claim and text then
        local more
        claim.part, claim.handle, claim.envelope = "claimed", receipt, text
        status, more = move(claim)
        bytes = bytes + #text + (more or 0)
      else
        statuses[i] = "lost" -- half a claim: reclaim saves or reports what is left
      end
    end
    if status then
      statuses[i], seen[receipt], settled[#settled + 1] = status, true, receipt
    end
    if bytes >= bounds.BYTES then
      break
    end
  end
  if #settled > 0 then
    if not move then
      index.move(#settled == #receipts and ids or { unpack(ids, 1, #settled) }, "claimed", settled,
        "ended", "done")
    end
    claims.remove(settled)
    remember(verb, settled)
  end
  return statuses, bytes + passed, #settled, headers
end

-- `result` is kept for those that are tracked. Returns statuses and bytes, as settle.each.
function settle.ack(receipts, result, result_kind)
  local statuses, bytes, count, headers = settle.each("ack", receipts)
  queue.count("acked", count)
  if count < #receipts or queue.tracks then
    local record_done = require("lib.consume.record_done")
    local won = record_done(receipts, statuses, headers, result, result_kind)
    if #won > 0 then
      remember("ack", won)
    end
  end
  return statuses, bytes
end

return settle
