-- Publishes messages, each at most once an id. publish.lua describes the arguments and the reply.
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local ids = require("lib.ids")
local pending = require("lib.pending")
local policy = require("lib.policy")
local queue = require("lib.queue")

-- The messages are in `flat`, from `first` on. The `terms` are `due` (0 for now) and any of
-- `priority`, `track`, `has_keys` and `on_conflict`, which gets an id and an envelope.
return function(name, flat, first, terms)
  local keys, retention, key_of = queue.keys, policy.read().id_retention, nil
  if terms.has_keys then
    key_of = require("lib.key_of")
  end
  local middle = ',"queue":' .. name .. ',"timestamp":' .. clock.seconds .. ","
  local published = " " .. clock.now
  local envelopes, records, in_batch, refused = {}, {}, {}, {}
  local new_ids = (terms.track or terms.has_keys or queue.tracks) and {}
  for i = first, #flat, 3 do
    local id, fingerprint = flat[i], flat[i + 1]
    local text, known = '{"pid":' .. cjson.encode(id) .. middle .. flat[i + 2] .. "}", nil
    if fingerprint ~= "" then
      local key, record = key_of and key_of(text), redis.call("HGET", keys.ids, id)
      if key then
        fingerprint = fingerprint .. "k" .. redis.sha1hex(key):sub(1, 16)
      end
      known = in_batch[id] or record and ids.fingerprint(record, retention)
      if not known then
        in_batch[id] = fingerprint
        records[#records + 1] = id
        records[#records + 1] = fingerprint .. published
      end
    end
    if known then
      refused[#refused + 1] = (i - first) / 3
      refused[#refused + 1] = known == fingerprint and "existing" or "conflict"
      if terms.on_conflict and known ~= fingerprint then
        terms.on_conflict(id, text)
      end
    else
      envelopes[#envelopes + 1] = text
      if new_ids then
        new_ids[#envelopes] = id
      end
    end
  end

  -- The first write adds data, so a full server refuses the whole batch there.
  local count = #envelopes
  if new_ids and count > 0 then
    local enrol = require("lib.enrol")
    envelopes = enrol(new_ids, envelopes, terms)
  end
  if terms.due > clock.ms then
    local delayed = require("lib.delayed")
    for _, text in ipairs(envelopes) do
      delayed.add(text, terms.due, terms.priority)
    end
  else
    pending.push(envelopes, terms.priority)
  end
  bounds.call("HSET", keys.ids, records)
  queue.count("published", count)
  if #records > 0 then
    ids.prune(retention, math.min(bounds.COUNT, 10 + #records))
  end
  return refused
end
