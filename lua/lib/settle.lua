-- The fence that every settlement passes, and the record that makes its repeat harmless.
local bounds = require("lib.bounds")
local claims = require("lib.claims")
local clock = require("lib.clock")
local index = require("lib.index")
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

-- Reads the claims that were replaced, and cuts `headers` short at the byte bound.
local function read_replaced(receipts, headers)
  local replaced, bytes = nil, 0
  for i = 1, #headers do
    if bytes >= bounds.BYTES then
      headers[i] = nil
    elseif headers[i] and headers[i]:byte() == 43 then -- "+"
      local claim, text = claims.parse(headers[i]), claims.envelope(receipts[i])
      if claim and text then
        claim.part, claim.handle, claim.envelope = "claimed", receipts[i], text
        queue.need("pending", "delayed", "waiting") -- where its next run may go
        replaced, bytes = replaced or {}, bytes + #text
        replaced[receipts[i]] = claim
      end
    end
  end
  return replaced, bytes
end

-- Ends the messages of acked claims in the index. One that was replaced is queued again instead.
local function finish(receipts, headers, replaced)
  local ids, handles, start, again = { nil }, { nil }, nil, 0
  for i, receipt in ipairs(receipts) do
    local header = headers[i]
    if replaced and replaced[receipt] then
      local follow_up = require("lib.follow_up")
      follow_up(replaced[receipt], true)
      again = again + 1
    else
      if not (start and header:find(start, 1, true) == 1) then -- one claim's headers begin alike
        start = header:match("^[^\t]*\t[^\t]*\t[^\t]*\t[^\t]*\t")
      end
      ids[#ids + 1], handles[#ids + 1] = start and header:sub(#start + 1) or "", receipt
    end
  end
  index.move(ids, "claimed", handles, "ended", "done")
  queue.count("published", again)
end

-- Settles each receipt that still holds its claim. `move(claim)` puts the message in its new
-- place, and returns the status and any other bytes that it moved; without `move` the message
-- is dropped, as "acked". Returns a status for each receipt handled, which may be fewer than given,
-- the bytes that it moved, how many it settled, and their headers.
function settle.each(verb, receipts, move)
  local statuses, settled, seen, headers = { nil }, { nil }, {}, claims.headers(receipts)
  local bytes, passed, replaced, settled_headers = 0, 0, nil, { nil }
  if not move then
    replaced, passed = read_replaced(receipts, headers)
  end
  if queue.orders and not move then
    local pass_keys = require("lib.pass_keys")
    local count, started = pass_keys(headers)
    headers[count + 1], passed = nil, passed + started
  end
  for i, header in ipairs(headers) do
    local receipt, status = receipts[i], nil
    if seen[receipt] then
      statuses[i] = "already"
    elseif not header then
      local fate = require("lib.fate")
      local known = redis.call("ZSCORE", keys.settled, receipt .. ":" .. verb)
      statuses[i] = known and "already" or fate(receipt)
      if queue.orders and not known then
        local holds = require("lib.holds")
        local order = require("lib.order")
        local ticket = holds.ticket_of(receipt)
        passed = passed + (ticket and order.drop(ticket) or 0)
      end
    elseif not move then
      status = "acked"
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
      settled_headers[#settled] = header
    end
    if bytes >= bounds.BYTES then
      break
    end
  end
  if #settled > 0 then
    if not move then
      finish(settled, settled_headers, replaced)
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
    local done = require("lib.done")
    local won = done(receipts, statuses, headers, result, result_kind)
    if #won > 0 then
      remember("ack", won)
    end
  end
  return statuses, bytes
end

return settle
