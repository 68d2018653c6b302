-- Publishes a batch, each message at most once an id.
--
-- KEYS   the queue's
-- ARGV   queue name as JSON, priority (0|1), delay in ms, the earliest time in ms (0 for any),
--        track (0|1), then for each message its id, its fingerprint ("" to keep no record) and the
--        envelope's members after the timestamp
-- Reply  a flat list of position (from 0) and "existing" or "conflict"; all others are enqueued
-- Cost   O(batch), which the caller bounds by count and bytes
-- Repeat safe for messages with a fingerprint
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local delayed = require("lib.delayed")
local ids = require("lib.ids")
local pending = require("lib.pending")
local policy = require("lib.policy")
local queue = require("lib.queue")

local keys = queue.keys
local name, priority, track = ARGV[1], ARGV[2] == "1", ARGV[5] == "1"
local due = math.max(clock.ms + tonumber(ARGV[3]), tonumber(ARGV[4]))

queue.open("pending", "ids", "delayed", "waiting")
local retention = policy.read().id_retention

local middle = ',"queue":' .. name .. ',"timestamp":' .. clock.seconds .. ","
local published = " " .. clock.now
local envelopes, records, in_batch, refused = {}, {}, {}, {}
local new_ids = (track or queue.tracks) and {}
for i = 6, #ARGV, 3 do
  local id, fingerprint, members = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local known
  if fingerprint ~= "" then
    local record = redis.call("HGET", keys.ids, id)
    known = in_batch[id] or record and ids.fingerprint(record, retention)
    if not known then
      in_batch[id] = fingerprint
      records[#records + 1] = id
      records[#records + 1] = fingerprint .. published
    end
  end
  if known then
    refused[#refused + 1] = (i - 6) / 3
    refused[#refused + 1] = known == fingerprint and "existing" or "conflict"
  else
    envelopes[#envelopes + 1] = '{"pid":' .. cjson.encode(id) .. middle .. members .. "}"
    if new_ids then
      new_ids[#envelopes] = id
    end
  end
end

local begin_outcomes
if new_ids and #new_ids > 0 then
  local outcomes = require("lib.outcomes")
  local upgrade = require("lib.upgrade")
  upgrade.check()
  begin_outcomes = function()
    upgrade.run()
    local is_tracked = track or outcomes.settings()
    for _, id in ipairs(new_ids) do
      outcomes.begin(id, is_tracked)
    end
  end
end

-- The first write adds data, so a full server refuses the whole batch here.
if due > clock.ms then
  for _, text in ipairs(envelopes) do
    delayed.add(text, due, priority)
  end
else
  pending.push(envelopes, priority)
end
bounds.call("HSET", keys.ids, records)
if begin_outcomes then
  begin_outcomes()
end
queue.count("published", #envelopes)
if #records > 0 then
  ids.prune(retention, math.min(bounds.COUNT, 10 + #records))
end
return refused
