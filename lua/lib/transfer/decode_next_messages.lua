-- Decodes the messages that a claim hands on.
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
local id_retention = require("lib.index.id_retention")
local traceparent = require("lib.format.traceparent")

-- `envelope_text` and `record_text` are those of the claimed message. Returns a list of tables,
-- each with the `target` queue's name, the `id`, the `fingerprint` and the JSON `members`.
return function(next_messages, claim, envelope_text, record_text)
  -- The last capture is the position after the line.
  local MESSAGE_LINE = "^([^\t]+)\t([01])\t([^\t]*)\t([01])\t([^\t]+)\t(%d+)\n()"
  local traceparent_member = traceparent.read(envelope_text)
  -- If the claimed message was published without an id, the ids derived from it get no fingerprint.
  -- They then leave no record in the next queue either.
  local was_published_with_id = id_retention.publish_info(record_text) ~= nil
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
      members = '"order_key":' .. cjson.encode(claim.ordering_key) .. "," .. members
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
