-- The first step of a hand-on: acks a claim and puts its next messages in the outbox, or does
-- neither. lib/transfer/outbox.lua lists the later steps.
--
-- If the claim belongs to a batch, the next messages for its own queue skip the outbox. They are
-- published at once, before the ack, and join the batch.
--
-- The client encodes the next messages as one string (see qctl/format/hand_on.py). Its first line
-- has the transfer options (see `outbox.add`). Each message then has a line of six fields, joined
-- by tabs:
--   1  the next queue's name
--   2  whether the message's id is derived from the claim's id (0|1)
--   3  if so, the suffix to add to the claim's id, often ""; otherwise the whole id
--   4  whether the message inherits the claim's ordering key (0|1)
--   5  the fingerprint of the message's content
--   6  the length in bytes of the envelope's JSON members after the timestamp, such as "payload"
-- Those JSON members follow right after the line.
local claims = require("lib.states.claims")
local id_retention = require("lib.index.id_retention")
local outbox = require("lib.transfer.outbox")
local queue = require("lib.queue")
local record_done = require("lib.consume.record_done")
local settle = require("lib.consume.settle")
local traceparent = require("lib.format.traceparent")

-- The last capture is the position after the line.
local MESSAGE_LINE = "^([^\t]+)\t([01])\t([^\t]*)\t([01])\t([^\t]+)\t(%d+)\n()"

-- Decodes the next messages, and adds one transfer to the outbox for each next queue.
local function add_transfers(claim, next_messages, traceparent_member)
  local ORDER_KEY_MEMBER = '"order_key":'
  local VALUES_PER_MESSAGE = 3 -- in a transfer's `flat` list
  local transfer_options, position = next_messages:match("^([^\n]*)\n()")
  -- Maps each next queue's name to its transfer. Its array part lists those names in order.
  local transfers = {}
  -- If the claimed message was published without an id, the ids derived from it get no fingerprint.
  -- They then leave no record in the next queue either.
  local record_text = redis.call("HGET", queue.redis_keys.ids, claim.id)
  local publish_info = id_retention.publish_info(record_text)
  while position <= #next_messages do
    local target, derives_id, id_or_suffix, inherits_key, fingerprint, length, members_start =
      next_messages:match(MESSAGE_LINE, position)
    local members = next_messages:sub(members_start, members_start + length - 1)
    if traceparent_member then
      members = traceparent.insert(members, traceparent_member)
    end
    if inherits_key == "1" and claim.ordering_key then
      members = ORDER_KEY_MEMBER .. cjson.encode(claim.ordering_key) .. "," .. members
    end
    if not transfers[target] then
      transfers[target] = { flat = {} }
      transfers[#transfers + 1] = target
    end
    local transfer = transfers[target]
    local flat = transfer.flat
    flat[#flat + 1] = derives_id == "1" and claim.id .. id_or_suffix or id_or_suffix
    flat[#flat + 1] = (publish_info or derives_id == "0") and fingerprint or ""
    flat[#flat + 1] = members
    transfer.has_keys = transfer.has_keys or members:sub(1, #ORDER_KEY_MEMBER) == ORDER_KEY_MEMBER
    position = members_start + length
  end
  local batch = queue.uses_batches and require("lib.batches.batches").unfinished_of(record_text)
  local joining = batch and transfers[batch.queue]
  if joining then
    queue.check_types("pending", "delayed", "waiting", "failed", "quarantine")
    local publish_handed_on = require("lib.transfer.publish_handed_on")
    publish_handed_on(joining, batch.queue, cjson.encode(batch.queue), batch)
  end
  for _, target in ipairs(transfers) do
    local transfer = transfers[target]
    if transfer ~= joining then
      outbox.add(transfer, #transfer.flat / VALUES_PER_MESSAGE, target, transfer_options)
    end
  end
end

-- lib/consume/record_done.lua describes `result` and `result_kind`. Returns the statuses and the
-- bytes moved, as `settle.claims` does. Unlike a plain ack, this ack never overrides a cancel.
return function(receipt, next_messages, result, result_kind)
  local header = claims.read_headers({ receipt })[1]
  local claim = claims.parse(header)
  local envelope_text = claim and claims.read_envelope(receipt) or ""
  if claim then
    if claim.replacement then
      -- The next run of the replaced message may go to these Redis keys.
      queue.check_types("pending", "delayed", "waiting")
    end
    add_transfers(claim, next_messages, traceparent.read(envelope_text))
  elseif header then
    return { "lost" }, 0 -- the claim is damaged; reclaim.lua saves what is left
  end
  -- Without a claim nothing was added, and this only finds the status: "already", "cancelled" or
  -- "lost".
  local statuses, bytes, acked_count, headers = settle.claims("then", { receipt })
  queue.add_to_counter("acked", acked_count)
  if claim and queue.uses_tracking then
    record_done({ receipt }, statuses, headers, result, result_kind)
  end
  return statuses, bytes + #next_messages + #envelope_text
end
