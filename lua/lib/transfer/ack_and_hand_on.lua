-- The first step of a hand-on: for each claim, acks it and puts its next messages in the outbox, or
-- does neither. lib/transfer/outbox.lua lists the later steps.
--
-- The claims of one call share their transfers, so that the later steps handle many hand-ons at
-- once. The messages that one claim hands on to one queue always stay in the same transfer.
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
local bounds = require("lib.util.bounds")
local claims = require("lib.states.claims")
local id_retention = require("lib.index.id_retention")
local outbox = require("lib.transfer.outbox")
local queue = require("lib.queue")
local settle = require("lib.consume.settle")
local traceparent = require("lib.format.traceparent")

local ORDER_KEY_MEMBER = '"order_key":'
local VALUES_PER_MESSAGE = 3 -- in a transfer's `flat` list
local SHARED_TRANSFER_MESSAGES = 250 -- a transfer of this size takes no further claim's messages

-- Decodes the messages that a claim hands on. Returns a list of tables, each with the `target`
-- queue's name, the `id`, the `fingerprint` and the JSON `members`.
local function decode(next_messages, claim, envelope_text, record_text)
  -- The last capture is the position after the line.
  local MESSAGE_LINE = "^([^\t]+)\t([01])\t([^\t]*)\t([01])\t([^\t]+)\t(%d+)\n()"
  local traceparent_member = traceparent.read(envelope_text)
  -- If the claimed message was published without an id, the ids derived from it get no fingerprint.
  -- They then leave no record in the next queue either.
  local was_published_with_id = id_retention.has_publish_info(record_text)
  local messages = { nil }
  local position = next_messages:find("\n", 1, true) + 1
  while position <= #next_messages do
    local target, derives_id, id_or_suffix, inherits_key, fingerprint, length, members_start =
      next_messages:match(MESSAGE_LINE, position)
    position = members_start + length
    local members = next_messages:sub(members_start, position - 1)
    if traceparent_member then
      members = traceparent.insert(members, traceparent_member)
    end
    if inherits_key == "1" and claim.ordering_key then
      members = ORDER_KEY_MEMBER .. cjson.encode(claim.ordering_key) .. "," .. members
    end
    messages[#messages + 1] = {
      target = target,
      id = derives_id == "1" and claim.id .. id_or_suffix or id_or_suffix,
      fingerprint = (was_published_with_id or derives_id == "0") and fingerprint or "",
      members = members,
    }
  end
  return messages
end

-- Reads the claims, and writes nothing. Gives each hand-on whose claim exists its `messages`, and
-- its `batch` if it has one. Stops before a damaged claim, and at the byte bound. Returns the
-- receipts of the hand-ons that were read, and the bytes read.
local function read_claims(hand_ons)
  local receipts = {}
  for i, hand_on in ipairs(hand_ons) do
    receipts[i] = hand_on.receipt
  end
  local bytes = 0
  local is_read = {} -- by receipt, so that a receipt that is given twice hands on once
  for i, header in ipairs(claims.read_headers(receipts)) do
    local hand_on = hand_ons[i]
    local claim = claims.parse(header)
    if header and not claim or bytes >= bounds.BYTES then
      return { unpack(receipts, 1, i - 1) }, bytes
    elseif claim and not is_read[hand_on.receipt] then
      is_read[hand_on.receipt] = true
      local envelope_text = claims.read_envelope(hand_on.receipt) or ""
      local record_text = redis.call("HGET", queue.redis_keys.ids, claim.id)
      hand_on.messages = decode(hand_on.next_messages, claim, envelope_text, record_text)
      hand_on.batch = queue.uses_batches
        and require("lib.batches.batches").unfinished_of(record_text)
      if claim.replacement then
        -- The next run of the replaced message may go to these Redis keys.
        queue.check_types("pending", "delayed", "waiting")
      end
      if hand_on.batch then
        -- The messages that join the batch may go to these Redis keys.
        queue.check_types("pending", "delayed", "waiting", "failed", "quarantine")
      end
      bytes = bytes + #envelope_text
    end
    bytes = bytes + #hand_on.next_messages
  end
  return receipts, bytes
end

local function add_to_transfer(transfer, message)
  local flat = transfer.flat
  local filled = #flat
  flat[filled + 1] = message.id
  flat[filled + 2] = message.fingerprint
  flat[filled + 3] = message.members
  if message.members:sub(1, #ORDER_KEY_MEMBER) == ORDER_KEY_MEMBER then
    transfer.has_keys = true
  end
end

-- Stores the messages of the first `count` hand-ons: in the outbox, or else in their batch.
local function store_messages(hand_ons, count)
  local transfers, targets = {}, {} -- parallel lists
  local open_transfers = {} -- by target
  for i = 1, count do
    local batch = hand_ons[i].batch
    local joining = batch and { flat = {} }
    local own_transfers = {} -- by target
    for _, message in ipairs(hand_ons[i].messages or {}) do
      local target = message.target
      local transfer = batch and target == batch.queue and joining or own_transfers[target]
      if not transfer then
        transfer = open_transfers[target]
        if not transfer or #transfer.flat >= VALUES_PER_MESSAGE * SHARED_TRANSFER_MESSAGES then
          transfer = { flat = {} }
          transfers[#transfers + 1], targets[#targets + 1] = transfer, target
        end
        open_transfers[target], own_transfers[target] = transfer, transfer
      end
      add_to_transfer(transfer, message)
    end
    if joining and #joining.flat > 0 then
      local publish_handed_on = require("lib.transfer.publish_handed_on")
      publish_handed_on(joining, batch.queue, cjson.encode(batch.queue), batch)
    end
  end
  local transfer_options = hand_ons[1].next_messages:match("^[^\n]*")
  for i, transfer in ipairs(transfers) do
    outbox.add(transfer, #transfer.flat / VALUES_PER_MESSAGE, targets[i], transfer_options)
  end
end

-- Each of the `hand_ons` has a `receipt` and its `next_messages`, and the `result` and
-- `result_kind` that lib/consume/record_done.lua describes. Returns the statuses and the bytes
-- moved, as `settle.claims` does, so there may be fewer statuses than hand-ons. Unlike a plain ack,
-- this ack never overrides a cancel.
return function(hand_ons)
  local receipts, bytes_read = read_claims(hand_ons)
  if #receipts == 0 then
    return { "lost" }, 0 -- the first claim is damaged; reclaim.lua saves what is left
  end
  -- A receipt without a claim hands nothing on, and gets "already", "cancelled" or "lost".
  local statuses, bytes, acked_count, headers = settle.claims("then", receipts, function(count)
    store_messages(hand_ons, count)
  end)
  queue.add_to_counter("acked", acked_count)
  for i = 1, queue.uses_tracking and #statuses or 0 do
    if statuses[i] == "acked" then
      local record_done = require("lib.consume.record_done")
      local hand_on = hand_ons[i]
      record_done({ receipts[i] }, { "acked" }, { headers[i] }, hand_on.result, hand_on.result_kind)
    end
  end
  return statuses, bytes + bytes_read
end
