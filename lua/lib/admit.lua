-- Puts messages of an import or a move in the part that they were in, and at the end of their key.
-- A failed or quarantined one blocks its key here if it had a `ticket` there.
local delayed = require("lib.delayed")
local envelope = require("lib.envelope")
local ids = require("lib.ids")
local key_of = require("lib.key_of")
local order = require("lib.order")
local parked = require("lib.parked")
local pending = require("lib.pending")
local policy = require("lib.policy")
local queue = require("lib.queue")
local tickets = require("lib.tickets")

local function park(part, message)
  local key = queue.orders and message.ticket and key_of(message.envelope)
  message.ticket, message.is_parked = key and tickets.draw(key, message.id, 0) or nil, nil
  if key then
    order.park(part, message)
  end
  parked.add(part, message)
end

-- Or the message would keep alive the fingerprint of an earlier message with its id.
local function forget_expired_ids(messages)
  local retention = policy.read().id_retention
  for _, message in ipairs(retention > 0 and messages or {}) do
    local stored = redis.call("HGET", queue.keys.ids, message.id)
    if stored and not ids.has_place(stored) and ids.is_expired(stored, retention) then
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
      local is_behind = queue.orders and order.join(message, due, message.front)
      if not is_behind and (part == "delayed" or due > 0) then
        delayed.add(message, due, message.front)
      elseif not is_behind then
        runnable[#runnable + 1] = message
      end
    end
  end
  pending.push(runnable)
end
