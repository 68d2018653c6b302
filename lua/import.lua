-- Restores part of an export. The queue remembers how far each export has come, so that no
-- message of it is added twice.
--
-- KEYS   the queue's
-- ARGV   kind, the export's id, then by kind:
--        "messages"  when the caller looked for the queue's own ids, in ms; the operator; then for
--                    each message: number, what it found ("", "live", "conflict" or "behind"),
--                    state, envelope, due time, front (0|1), entry, id, owner, reason, attempt,
--                    unreadable (0|1), tracked (0|1), blocks its key (0|1)
--        "ids", "policy", "outbox" or "arrived"   see lib/transfer/restore.lua
--        "progress"  nothing; only reads how far this export has come
--        "restart"   nothing; forgets how far this export has come
-- Reply  for each message "imported", "already", "live", "conflict", or "behind" a conflict of its
--        key; otherwise a number
-- Cost   O(batch), which the caller bounds by count and bytes
-- Repeat safe
local insert_messages = require("lib.transfer.insert_messages")
local clock = require("lib.util.clock")
local features = require("lib.settings.features")
local id_retention = require("lib.index.id_retention")
local write_journal = require("lib.history.write_journal")
local ordering_key_of = require("lib.format.ordering_key_of")
local outcomes = require("lib.history.outcomes")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")

local FIELDS = 14 -- of a message

local keys = queue.keys
local kind, progress = ARGV[1], "import:" .. ARGV[2]

queue.open("pending", "delayed", "waiting", "failed", "quarantine")

if kind == "restart" then
  return redis.call("HDEL", keys.meta, progress, progress .. ":outbox")
end

if kind ~= "messages" and kind ~= "progress" then
  local restore = require("lib.transfer.restore")
  return restore[kind]({ unpack(ARGV, 3) }, progress)
end

local done = tonumber(redis.call("HGET", keys.meta, progress) or 0)
if not done then
  queue.refuse("the record of this import is not a number. Nothing was changed. Use --again.")
elseif kind == "progress" then
  return done
end

policy.read() -- it may refuse
local looked_at, operator, needed = tonumber(ARGV[3]), ARGV[4], {}
for i = 5, #ARGV, FIELDS do
  needed.order = needed.order or ordering_key_of(ARGV[i + 3])
  needed.track = needed.track or ARGV[i + 12] == "1" or nil
end
for feature in pairs(needed) do
  features.use(queue, feature) -- it may refuse
end

local function was_published_since(id)
  local published = id_retention.published_ms(redis.call("HGET", keys.ids, id))
  return published and published > looked_at and published <= clock.ms
end

-- Nothing is marked as imported before it is. A full server refuses the whole batch.
local statuses, reached, imported, stopped_keys, notes = {}, done, {}, {}, {}
for i = 5, #ARGV, FIELDS do
  local number, found, state, text, due, front, entry, id, owner, reason, attempt, unreadable,
    tracked, blocks = unpack(ARGV, i, i + FIELDS - 1)
  local message = {
    envelope = text, entry = entry, id = id, owner = owner, reason = reason,
    attempt = tonumber(attempt), unreadable = unreadable == "1", is_tracked = tracked == "1",
    into = state == "quarantined" and "quarantine" or state,
    due = due, front = front == "1", ticket = blocks == "1",
  }
  local status, left_out = "imported", progress .. ":" .. number -- a conflict is judged each time
  local was_left_out = redis.call("HEXISTS", keys.meta, left_out) == 1
  if tonumber(number) <= done and not was_left_out then
    status = "already"
  elseif found == "live" then
    status = found
  elseif found == "conflict" or was_published_since(id) then
    status, stopped_keys[needed.order and ordering_key_of(text) or ""] = "conflict", true
  elseif found == "behind" or needed.order and stopped_keys[ordering_key_of(text) or false] then
    status = "behind"
  end
  if status == "conflict" or status == "behind" then
    notes[#notes + 1] = { "HSET", keys.meta, left_out, 1 }
  elseif was_left_out then
    notes[#notes + 1] = { "HDEL", keys.meta, left_out }
  end
  statuses[#statuses + 1], reached = status, math.max(reached, tonumber(number))
  imported[#imported + 1] = status == "imported" and message or nil
end
if #imported > 0 then
  queue.refuse_if_full()
  for feature in pairs(needed) do
    features.enable(queue, feature)
  end
  insert_messages(imported)
end
for _, note in ipairs(notes) do
  redis.call(unpack(note))
end
if reached > done then
  redis.call("HSET", keys.meta, progress, reached)
end
if #imported > 0 then
  local tracks_all = outcomes.settings()
  for _, message in ipairs(queue.tracks and imported or {}) do
    if message.id ~= "" then
      outcomes.adopt(message.into, message, tracks_all or message.is_tracked)
    end
  end
  queue.count("imported", #imported)
  write_journal("imported", imported, "", operator)
end
return statuses
