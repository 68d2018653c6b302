-- Takes in a batch from another queue's outbox, once. Each message keeps its state.
--
-- `arrived` scores the batch's token by +inf until the other queue has let go of it, and then by
-- when that was. It is kept for a week after that, for a failover there and for a stalled caller.
--
-- KEYS   the queue's
-- ARGV   the token; a time in ms before the batch was read; the other queue; this queue's name as
--        JSON; the batch
-- Reply  how many messages it added; nil if the batch was read too long ago
-- Cost   O(batch), which remove.lua's caller has bounded
-- Repeat safe
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local journal = require("lib.journal")
local outcomes = require("lib.outcomes")
local parked = require("lib.parked")
local pending = require("lib.pending")
local queue = require("lib.queue")
local upgrade = require("lib.upgrade")

local KEEP_MS = 7 * 86400000

local keys = queue.keys
local token, read_at, from, name, packed = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]

queue.open("pending", "ids", "delayed", "waiting", "failed", "quarantine")
queue.expect(keys.arrived, "zset")

if redis.call("ZSCORE", keys.arrived, token) then
  return 0
elseif clock.ms - read_at > KEEP_MS then
  return nil
end

-- Where the JSON string ends whose text begins at `first`.
local function string_end(text, first)
  local at = text:find('["\\]', first)
  while at and text:byte(at) == 92 do
    at = text:find('["\\]', at + 2)
  end
  return at or #text
end

local function renamed(text)
  local at = text:sub(1, 8) == '{"pid":"' and string_end(text, 9)
  if not at or text:sub(at + 1, at + 10) ~= ',"queue":"' then
    return text
  end
  return text:sub(1, at + 9) .. name .. text:sub(string_end(text, at + 11) + 1)
end

local batch, has_tracked = cmsgpack.unpack(packed), false
local part, messages = batch.part, batch.messages
for _, message in ipairs(messages) do
  has_tracked = has_tracked or message.is_tracked
  message.envelope = renamed(message.envelope)
end
-- Rather than stay out, they lose their tracking.
local must_upgrade = has_tracked and not upgrade.obstacle()

queue.run_even_if_full() -- probe.lua keeps more from coming
local envelopes = {}
for i, message in ipairs(messages) do
  if part == "pending" then
    envelopes[i] = message.envelope
  elseif part == "delayed" then
    delayed.add(message.envelope, tonumber(message.due), message.front)
  else
    parked.add(keys[part], message)
  end
end
pending.push(envelopes)
redis.call("ZADD", keys.arrived, "+inf", token)
if must_upgrade then
  upgrade.run()
end
local tracks_all = outcomes.settings()
for _, message in ipairs(messages) do
  if message.record then
    redis.call("HSETNX", keys.ids, message.id, message.record)
  end
  if queue.tracks and message.id ~= "" then
    outcomes.adopt(part, message, tracks_all or message.is_tracked)
  end
end
queue.count("arrived", #messages)
journal("arrived", messages, "from " .. from, batch.operator)
local old = redis.call("ZCOUNT", keys.arrived, "-inf", clock.digits(clock.ms - KEEP_MS))
if old > 0 then
  redis.call("ZREMRANGEBYRANK", keys.arrived, 0, math.min(old, bounds.COUNT) - 1)
end
return #messages
