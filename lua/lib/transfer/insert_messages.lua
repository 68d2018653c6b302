-- Inserts messages that come from an import or another queue. Each goes into the same part that it
-- was in there, and at the end of its ordering key.
local dead_letters = require("lib.states.dead_letters")
local delayed = require("lib.states.delayed")
local envelope = require("lib.format.envelope")
local id_retention = require("lib.index.id_retention")
local order_entries = require("lib.ordering.order_entries")
local ordering = require("lib.ordering.ordering")
local ordering_key_of = require("lib.format.ordering_key_of")
local pending = require("lib.states.pending")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")

-- A dead letter gets an order entry here, and so blocks its ordering key, only if it had an order
-- entry where it came from.
local function insert_dead_letter(part, message)
  local ordering_key = queue.uses_ordering and message.ticket and ordering_key_of(message.envelope)
  message.ticket = ordering_key and order_entries.append(ordering_key, message.id, 0) or nil
  message.is_parked = nil -- it is not a dead letter of this queue yet
  if ordering_key then
    ordering.prepare_dead_letter(part, message)
  end
  dead_letters.add(part, message)
end

-- Deletes the expired records of these ids. Otherwise a new message would keep alive the
-- fingerprint of an earlier message with the same id.
local function forget_expired_ids(messages)
  local retention = policy.read().id_retention
  for _, message in ipairs(retention > 0 and messages or {}) do
    local record_text = redis.call("HGET", queue.redis_keys.ids, message.id)
    if record_text and not id_retention.has_location(record_text)
      and id_retention.is_expired(record_text, retention) then
      redis.call("HDEL", queue.redis_keys.ids, message.id)
    end
  end
end

-- Each message has an `id`, an `envelope` and a `target_part`. It may have a `due` time, a `front`
-- flag, and the fields of a dead letter.
return function(messages)
  local runnable = {}
  forget_expired_ids(messages)
  for _, message in ipairs(messages) do
    local part = message.target_part
    local due = tonumber(message.due) or 0
    message.part, message.handle = nil, nil -- its location in the other queue
    if part == "failed" or part == "quarantine" then
      insert_dead_letter(part, message)
    else
      message.id = envelope.read(message.envelope) or message.id
      local is_successor = queue.uses_ordering and ordering.join_key(message, due, message.front)
      if not is_successor and (part == "delayed" or due > 0) then
        delayed.add(message, due, message.front)
      elseif not is_successor then
        runnable[#runnable + 1] = message
      end
    end
  end
  pending.push(runnable)
end
