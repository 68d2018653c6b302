-- Acks a claim and puts its next messages in the outbox, or does neither.
--
-- `packed` is a line with a postmark (see lib/transfer/outbox.lua). Then each message has a line of its
-- queue, whether it keeps the claim's id (0|1), its own id or what is added to that one, whether it
-- keeps the claim's key (0|1), its fingerprint and the length of its members. Those follow the
-- line. The fields are joined by tabs.
local claims = require("lib.states.claims")
local record_done = require("lib.consume.record_done")
local id_retention = require("lib.index.id_retention")
local outbox = require("lib.transfer.outbox")
local queue = require("lib.queue")
local settle = require("lib.consume.settle")

local LINE = "^([^\t]+)\t([01])\t([^\t]*)\t([01])\t([^\t]+)\t(%d+)\n()"

local function add_batches(claim, packed)
  local postmark, at = packed:match("^([^\n]*)\n()")
  local batches = {}
  -- A message that was published without an id leaves no record in the next queue either.
  local has_record = id_retention.head(redis.call("HGET", queue.keys.ids, claim.id))
  while at <= #packed do
    local to, keeps_id, id, keeps_key, fingerprint, length, first = packed:match(LINE, at)
    local members = packed:sub(first, first + length - 1)
    if keeps_key == "1" and claim.key then
      members = '"order_key":' .. cjson.encode(claim.key) .. "," .. members
    end
    if not batches[to] then
      batches[to], batches[#batches + 1] = { flat = {} }, to
    end
    local flat = batches[to].flat
    flat[#flat + 1] = keeps_id == "1" and claim.id .. id or id
    flat[#flat + 1] = (has_record or keeps_id == "0") and fingerprint or ""
    flat[#flat + 1] = members
    batches[to].has_keys = batches[to].has_keys or members:sub(1, 12) == '"order_key":'
    at = first + length
  end
  for _, to in ipairs(batches) do
    outbox.add(batches[to], #batches[to].flat / 3, to, postmark)
  end
end

-- Returns statuses and bytes, as settle.each. Here a cancel wins over a job that has finished.
return function(receipt, packed, result, result_kind)
  local header = claims.headers({ receipt })[1]
  local claim = claims.parse(header)
  if claim then
    if claim.replacement then
      queue.need("pending", "delayed", "waiting") -- where its next run may go
    end
    add_batches(claim, packed)
  elseif header then
    return { "lost" }, 0 -- half a claim: reclaim saves what is left
  end
  local statuses, bytes, count, headers = settle.each("then", { receipt })
  queue.count("acked", count)
  if claim and queue.tracks then
    record_done({ receipt }, statuses, headers, result, result_kind)
  end
  return statuses, bytes + #packed
end
