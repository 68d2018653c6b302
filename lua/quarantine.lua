-- Sets one message aside.
--
-- KEYS   the queue's
-- ARGV   its state, its handle (claimed: the receipt; delayed: the token; pending: the envelope),
--        reason, whether the client found it unreadable (0|1), the operator ("" for its holder)
-- Reply  "quarantined", "already", "cancelled" or "lost"
-- Cost   O(1), but linear in the list for a pending message
-- Repeat safe
local delayed = require("lib.delayed")
local envelope = require("lib.envelope")
local history = require("lib.history")
local parked = require("lib.parked")
local queue = require("lib.queue")
local settle = require("lib.settle")

local keys = queue.keys
local state, handle, reason, unreadable = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == "1"
local operator = ARGV[5] ~= "" and ARGV[5] or nil

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "quarantine")

local function park(message)
  message.reason, message.unreadable = reason, unreadable
  parked.add(keys.quarantine, message)
  queue.count("quarantined", 1)
  history("quarantined", { message }, reason, operator)
  return "quarantined"
end

queue.run_even_if_full()
if state == "claimed" then
  return settle.each("quarantine", { handle }, park)[1]
end

local text
if state == "delayed" then
  text = redis.call("HGET", keys.waiting, handle)
else
  text = redis.call("LPOS", keys.pending, handle, "RANK", -1) and handle
end
if not text then
  return "lost"
end
local id, spent = envelope.read(text)
park({ envelope = text, id = id, attempt = spent })
if state == "delayed" then
  delayed.remove({ handle })
else
  redis.call("LREM", keys.pending, -1, text)
end
return "quarantined"
