-- Puts messages of an import or a move in the part that they were in, and at the end of their key.
-- A failed or quarantined one blocks its key here if it had a `ticket` there.
local delayed = require("lib.states.delayed")
local envelope = require("lib.format.envelope")
local id_retention = require("lib.index.id_retention")
local ordering_key_of = require("lib.format.ordering_key_of")
local ordering = require("lib.ordering.ordering")
local dead_letters = require("lib.states.dead_letters")
local pending = require("lib.states.pending")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local order_entries = require("lib.ordering.order_entries")

local function park(part, message)
  local key = queue.orders and message.ticket and ordering_key_of(message.envelope)
  message.ticket, message.is_parked = key and order_entries.draw(key, message.id, 0) or nil, nil
  if key then
    ordering.park(part, message)
  end
  dead_letters.add(part, message)
end

-- Or the message would keep alive the fingerprint of an earlier message with its id.
local function forget_expired_ids(messages)
  local retention = policy.read().id_retention
  for _, message in ipairs(retention > 0 and messages or {}) do
    local stored = redis.call("HGET", queue.keys.ids, message.id)
    if stored and not id_retention.has_place(stored) and id_retention.is_expired(stored, retention) then
      redis.call("HDEL", queue.keys.ids, message.id)
    end
  end
end

-- Each message has the part that it goes `into`.
return function(messages)
  local runnable = {}
  forget_expired_ids(messages)
  for _, message in ipairs(messages) do
    local part, due = message.into, tonumber(message.due) or 0
    message.part, message.handle = nil, nil -- those were its place in another queue
    if part == "failed" or part == "quarantine" then
      park(part, message)
    else
      message.id = envelope.read(message.envelope) or message.id
      local is_behind = queue.orders and ordering.join(message, due, message.front)
      if not is_behind and (part == "delayed" or due > 0) then
        delayed.add(message, due, message.front)
      elseif not is_behind then
        runnable[#runnable + 1] = message
      end
    end
  end
  pending.push(runnable)
end
