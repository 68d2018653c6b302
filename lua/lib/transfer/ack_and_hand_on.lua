-- The first step of a hand-on: for each claim, acks it and puts its next messages in the outbox, or
-- does neither. lib/transfer/outbox.lua lists the later steps.
--
-- Consecutive claims form a *group*, which has one transfer for each next queue. So the later steps
-- handle many hand-ons at once.
--
-- If a claim belongs to a batch, the next messages for its own queue skip the outbox. They are
-- published at once, before the ack, and join the batch.
local claims = require("lib.states.claims")
local decode_next_messages = require("lib.transfer.decode_next_messages")
local outbox = require("lib.transfer.outbox")
local queue = require("lib.queue")
local settle = require("lib.consume.settle")

local ORDER_KEY_MEMBER = '"order_key":'
local VALUES_PER_MESSAGE = 3 -- in a transfer's `flat` list
local MAX_GROUP_MESSAGES = 250 -- unless a single claim hands on more

-- Gives the hand-on its `messages`, and its `batch` if it has one. Writes nothing. Returns the size
-- of the claim's envelope.
local function read_claim(hand_on, claim)
  local envelope_text = claims.read_envelope(hand_on.receipt) or ""
  local record_text = redis.call("HGET", queue.redis_keys.ids, claim.id)
  hand_on.messages = decode_next_messages(hand_on.next_messages, claim, envelope_text, record_text)
  hand_on.batch = queue.uses_batches and require("lib.batches.batches").unfinished_of(record_text)
  if claim.replacement then
    -- The next run of the replaced message may go to these Redis keys.
    queue.check_types("pending", "delayed", "waiting")
  end
  return #envelope_text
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

-- Stores the messages of these hand-ons: in the outbox, or else in their batch.
local function store_messages(hand_ons)
  -- Maps each next queue's name to its transfer. Its array part lists those names in order.
  local transfers = {}
  for _, hand_on in ipairs(hand_ons) do
    local batch = hand_on.batch
    local joining = batch and { flat = {} }
    for _, message in ipairs(hand_on.messages) do
      local target = message.target
      local transfer = batch and target == batch.queue and joining or transfers[target]
      if not transfer then
        transfer = { flat = {} }
        transfers[target], transfers[#transfers + 1] = transfer, target
      end
      add_to_transfer(transfer, message)
    end
    if joining and #joining.flat > 0 then
      queue.check_types("pending", "delayed", "waiting", "failed", "quarantine")
      local publish_handed_on = require("lib.transfer.publish_handed_on")
      publish_handed_on(joining, batch.queue, cjson.encode(batch.queue), batch)
    end
  end
  local transfer_options = hand_ons[1].next_messages:match("^[^\n]*")
  for _, target in ipairs(transfers) do
    local transfer = transfers[target]
    outbox.add(transfer, #transfer.flat / VALUES_PER_MESSAGE, target, transfer_options)
  end
end

-- Stores the group's messages, acks its claims, and appends to `statuses`. A receipt without a
-- claim gets "already", "cancelled" or "lost". Returns the bytes moved.
local function ack_group(group, statuses)
  if #group.hand_ons == 0 then
    return 0
  end
  store_messages(group.hand_ons)
  local new_statuses, bytes, acked_count, headers = settle.claims("then", group.receipts)
  queue.add_to_counter("acked", acked_count)
  for i, hand_on in ipairs(group.hand_ons) do
    statuses[#statuses + 1] = new_statuses[i]
    if queue.uses_tracking and new_statuses[i] == "acked" then
      local record_done = require("lib.consume.record_done")
      record_done({ hand_on.receipt }, { "acked" }, { headers[i] }, hand_on.result,
        hand_on.result_kind)
    end
  end
  return bytes
end

local function new_group()
  return { hand_ons = {}, receipts = {}, has_id = {}, message_count = 0 }
end

-- A group must stay small. And a publish treats an id that is repeated within one transfer
-- differently from an id that it has stored.
local function fits_in_group(group, hand_on)
  for _, message in ipairs(hand_on.messages) do
    if group.has_id[message.id] then
      return false
    end
  end
  return group.message_count + #hand_on.messages <= MAX_GROUP_MESSAGES
end

local function add_to_group(group, hand_on)
  table.insert(group.hand_ons, hand_on)
  table.insert(group.receipts, hand_on.receipt)
  group.message_count = group.message_count + #hand_on.messages
  for _, message in ipairs(hand_on.messages) do
    group.has_id[message.id] = true
  end
end

-- Each of the `hand_ons` has a `receipt` and its `next_messages`, and the `result` and
-- `result_kind` that lib/consume/record_done.lua describes. Stops after about `max_bytes`. Returns
-- a status for each hand-on that was handled, and the bytes moved. Unlike a plain ack, this ack
-- never overrides a cancel.
return function(hand_ons, max_bytes)
  local receipts = {}
  for i, hand_on in ipairs(hand_ons) do
    receipts[i] = hand_on.receipt
  end
  local statuses = {}
  local bytes = 0
  local group = new_group()
  local is_read = {} -- by receipt, so that a receipt that is given twice hands on once
  for i, header in ipairs(claims.read_headers(receipts)) do
    local hand_on = hand_ons[i]
    local claim = claims.parse(header)
    if claim and not is_read[hand_on.receipt] then
      is_read[hand_on.receipt] = true
      bytes = bytes + #hand_on.next_messages + read_claim(hand_on, claim)
    else
      hand_on.messages = {}
    end
    local is_damaged = header and not claim
    -- The ack of such a claim starts another message, of unknown size. In a group, `settle.claims`
    -- could then reach its byte bound, and leave a claim unacked whose messages are already stored.
    local must_be_alone = claim and (claim.ordering_key or claim.replacement)
    if is_damaged or must_be_alone or not fits_in_group(group, hand_on) then
      bytes, group = bytes + ack_group(group, statuses), new_group()
    end
    if is_damaged then
      statuses[#statuses + 1] = "lost" -- reclaim.lua saves what is left
    else
      add_to_group(group, hand_on)
    end
    if must_be_alone then
      bytes, group = bytes + ack_group(group, statuses), new_group()
    end
    if bytes >= max_bytes then
      break
    end
  end
  bytes = bytes + ack_group(group, statuses)
  return statuses, bytes
end
