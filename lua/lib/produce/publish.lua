-- Publishes messages, and deduplicates them by id. Every script that publishes uses this module.
--
-- The `options` of these functions are a table with `due`, and any of the other fields:
--   due             when the messages may run, in ms. A time that has passed, such as 0, means now
--   priority        push to the front of pending
--   track           track the messages' outcomes
--   has_keys        some of the messages have an ordering key
--   may_stop_early  `chunk` may leave messages unhandled when its lookups take too long
--   can_migrate     `chunk` may stop, and ask the caller to finish the migration
--   on_conflict     a function that `chunk` calls with the id and the envelope of each conflict
--   batch           the batch that the messages join (see lib/batches/batches.lua)
--   only_repeats    `chunk` stops at the first message that is not a repeat
--   tag             the tag for the index records, if the messages join no batch
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local pending = require("lib.states.pending")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")

local publish = {}

-- Adds new messages to the queue. Each message has an `id`, an `envelope` and the `first_line` of
-- its record. The first write can add data, so a server at maxmemory refuses the whole chunk at
-- that point.
function publish.enqueue(messages, options)
  local count = #messages
  if count > 0 and (options.track or options.has_keys or queue.uses_tracking) then
    local register_messages = require("lib.produce.register_messages")
    messages = register_messages(messages, options)
  end
  if options.due > clock.ms then
    local delayed = require("lib.states.delayed")
    for _, message in ipairs(messages) do
      delayed.add(message, options.due, options.priority)
    end
  else
    pending.push(messages, options.priority)
  end
  queue.add_to_counter("published", count)
end

-- Returns the message's fingerprint: that of its content, plus a hash of the envelope's ordering
-- key if there is one.
function publish.fingerprint(content_fingerprint, envelope_text)
  local ordering_key_of = require("lib.format.ordering_key_of")
  local ordering_key = ordering_key_of(envelope_text)
  return ordering_key and content_fingerprint .. "k" .. redis.sha1hex(ordering_key):sub(1, 16)
    or content_fingerprint
end

-- Prunes id records, in proportion to the `count` of messages that were just published.
function publish.prune(retention_ms, count)
  if count > 0 then
    id_retention.prune(retention_ms, math.min(bounds.COUNT, 10 + 2 * count), pending.length)
  end
end

-- `name_json` is the queue's name as a JSON string. From position `first` on, `values` has three
-- values for each message, as in the ARGV of publish.lua. Returns the reply of publish.lua.
function publish.chunk(name_json, values, first, options)
  local retention_ms = policy.read().id_retention
  local all_ids = {}
  for i = first, #values, 3 do
    all_ids[#all_ids + 1] = values[i]
  end
  local records = redis.call("HMGET", queue.redis_keys.ids, unpack(all_ids))
  local queue_and_timestamp = ',"queue":' .. name_json .. ',"timestamp":' .. clock.seconds_text
    .. ","
  local batch = options.batch
  local tag = batch and "#" .. batch.number or options.tag
  local published_suffix = tag and " " .. clock.ms_text .. " " .. tag or " " .. clock.ms_text
  local new_state = options.due > clock.ms and "delayed" or "pending"
  local messages = {}
  local chunk_fingerprints = {}
  local not_enqueued = {}
  local reused_records = {}
  local conflicts = {}
  local handled = #all_ids
  local next_step = ""
  for n, id in ipairs(all_ids) do
    local i = first + 3 * (n - 1)
    local record_text = records[n]
    local fingerprint = values[i + 1]
    local members = values[i + 2]
    local envelope_text = '{"pid":' .. cjson.encode(id) .. queue_and_timestamp .. members .. "}"
    local status, existing_state -- nil for a message that is to be enqueued
    if fingerprint ~= "" and options.has_keys then
      fingerprint = publish.fingerprint(fingerprint, envelope_text)
    end
    if fingerprint ~= "" and chunk_fingerprints[id] then
      status = chunk_fingerprints[id] == fingerprint and "existing" or "conflict"
      existing_state = new_state
    elseif fingerprint ~= "" and record_text then
      local deduplicate = require("lib.produce.deduplicate")
      local lists = require("lib.util.lists")
      local needs_migration = options.can_migrate and deduplicate.may_read_messages
        and deduplicate.is_unindexed(record_text)
      next_step = needs_migration and "migrate" or ""
      if next_step ~= "" or options.may_stop_early and n > 1 and lists.is_over_budget() then
        handled = n - 1
        break
      end
      local state_or_record
      status, state_or_record = deduplicate.check(id, record_text, fingerprint, envelope_text,
        retention_ms)
      existing_state = status and state_or_record
      reused_records[id] = not status and state_or_record or nil
      if batch and status == "existing" and record_text:match("^%S+ %d+ (%S+)") ~= tag then
        status = "outside"
      end
    end
    if not status and options.only_repeats then
      handled, next_step, reused_records = n - 1, "closed", {}
      break
    elseif status then
      local filled = #not_enqueued
      not_enqueued[filled + 1] = n - 1
      not_enqueued[filled + 2] = status
      not_enqueued[filled + 3] = existing_state
      if options.on_conflict and status == "conflict" then
        conflicts[#conflicts + 1] = { id, envelope_text }
      end
    else
      -- A handed-on message can have an id but no fingerprint. If that id has a record already, the
      -- first line stays nil, so that the record is not overwritten.
      local first_line
      if fingerprint ~= "" then
        first_line = fingerprint .. published_suffix
      elseif not record_text then
        first_line = ""
      end
      messages[#messages + 1] = { id = id, envelope = envelope_text, first_line = first_line }
      chunk_fingerprints[id] = fingerprint
    end
  end

  for id, record in pairs(reused_records) do
    queue.refuse_if_full()
    id_retention.mark_gone(id, record)
  end
  publish.enqueue(messages, options)
  if batch and not options.only_repeats then
    local batch_counts = require("lib.batches.batch_counts")
    batch_counts.add_published(batch, #messages)
  end
  publish.prune(retention_ms, #messages)
  for _, conflict in ipairs(conflicts) do
    options.on_conflict(unpack(conflict))
  end
  return { handled, next_step, not_enqueued }
end

return publish
