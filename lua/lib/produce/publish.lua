-- Publishes messages, each at most once an id. publish.lua describes the arguments and the reply.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local pending = require("lib.states.pending")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")

local publish = {}

-- Each message has its `id`, its `envelope` and the `head` of its record. The first write adds
-- data, so a full server refuses the whole batch there.
function publish.enqueue(messages, terms)
  local count = #messages
  if count > 0 and (terms.track or terms.has_keys or queue.tracks) then
    local register_messages = require("lib.produce.register_messages")
    messages = register_messages(messages, terms)
  end
  if terms.due > clock.ms then
    local delayed = require("lib.states.delayed")
    for _, message in ipairs(messages) do
      delayed.add(message, terms.due, terms.priority)
    end
  else
    pending.push(messages, terms.priority)
  end
  queue.count("published", count)
end

function publish.fingerprint(content, text)
  local ordering_key_of = require("lib.format.ordering_key_of")
  local key = ordering_key_of(text)
  return key and content .. "k" .. redis.sha1hex(key):sub(1, 16) or content
end

function publish.prune(retention, count)
  if count > 0 then
    id_retention.prune(retention, math.min(bounds.COUNT, 10 + 2 * count), pending.length)
  end
end

-- The messages are in `flat`, from `first` on. The `terms` are `due` (0 for now) and any of
-- `priority`, `track`, `has_keys`, `may_stop`, `may_ask` (for a migration) and `on_conflict`, which
-- gets an id and an envelope.
function publish.batch(name, flat, first, terms)
  local retention, all_ids = policy.read().id_retention, {}
  for i = first, #flat, 3 do
    all_ids[#all_ids + 1] = flat[i]
  end
  local records = redis.call("HMGET", queue.keys.ids, unpack(all_ids))
  local middle = ',"queue":' .. name .. ',"timestamp":' .. clock.seconds .. ","
  local published, state = " " .. clock.now, terms.due > clock.ms and "delayed" or "pending"
  local messages, in_batch, others, freed, conflicts = {}, {}, {}, {}, {}
  local handled, request = #all_ids, ""
  for n, id in ipairs(all_ids) do
    local i, stored = first + 3 * (n - 1), records[n]
    local text = '{"pid":' .. cjson.encode(id) .. middle .. flat[i + 2] .. "}"
    local fingerprint, status, found = flat[i + 1], nil, nil
    if fingerprint ~= "" and terms.has_keys then
      fingerprint = publish.fingerprint(fingerprint, text)
    end
    if fingerprint ~= "" and in_batch[id] then
      status, found = in_batch[id] == fingerprint and "existing" or "conflict", state
    elseif fingerprint ~= "" and stored then
      local deduplicate = require("lib.produce.deduplicate")
      local lists = require("lib.util.lists")
      request = terms.may_ask and deduplicate.may_read and deduplicate.is_unindexed(stored) and "migrate"
        or ""
      if request ~= "" or terms.may_stop and n > 1 and lists.is_spent() then
        handled = n - 1
        break
      end
      status, found = deduplicate.judge(id, stored, fingerprint, text, retention)
      freed[id] = not status and found or nil
    end
    if status then
      others[#others + 1], others[#others + 2], others[#others + 3] = n - 1, status, found
      conflicts[#conflicts + 1] = terms.on_conflict and status == "conflict" and { id, text } or nil
    else
      -- A hand-on without a fingerprint may meet a record of its id, and must not overwrite that.
      local head = fingerprint ~= "" and fingerprint .. published or not stored and "" or nil
      messages[#messages + 1], in_batch[id] = { id = id, envelope = text, head = head }, fingerprint
    end
  end

  for id, record in pairs(freed) do
    queue.refuse_if_full()
    id_retention.clear_places(id, record)
  end
  publish.enqueue(messages, terms)
  publish.prune(retention, #messages)
  for _, conflict in ipairs(conflicts) do
    terms.on_conflict(unpack(conflict))
  end
  return { handled, request, others }
end

return publish
