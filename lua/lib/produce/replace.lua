-- Gives a live message a new payload and due time, for `publish --replace`.
--
-- A claimed message gets its new envelope at once, because its owner already has a copy of the old
-- one. The claim's header is marked as replaced. However that claim ends,
-- lib/produce/replaced_claims.lua then runs the message once more.
local attempt_fields = require("lib.format.attempt_fields")
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local deduplicate = require("lib.produce.deduplicate")
local enqueue = require("lib.states.enqueue")
local envelope = require("lib.format.envelope")
local features = require("lib.settings.features")
local index = require("lib.index.index")
local is_allowed = require("lib.util.is_allowed")
local locations = require("lib.states.locations")
local ordering = require("lib.ordering.ordering")
local ordering_key_of = require("lib.format.ordering_key_of")
local outcomes = require("lib.history.outcomes")
local pending_front = require("lib.index.pending_front")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")
local record_event = require("lib.history.record_event")

local redis_keys = queue.redis_keys
local replace = {}

-- Refuses unless the user may run every command that a replace needs beyond a producer's least
-- rights. A command that an ACL refused midway would leave a message in two locations.
function replace.check_rights()
  local missing = {}
  for _, command in ipairs({
    { "LSET", redis_keys.woken, "9", "" },
    { "LREM", redis_keys.woken, "1", "none" },
    { "LLEN", redis_keys.woken },
    { "LINDEX", redis_keys.woken, "0" },
    { "LPOS", redis_keys.woken, "none" },
    { "ZREM", redis_keys.delayed, "" },
    { "ZSCORE", redis_keys.delayed, "" },
    { "ZCOUNT", redis_keys.delayed, "0", "0" },
    { "HEXISTS", redis_keys.claims, "" },
    { "XRANGE", redis_keys.failed, "0-1", "0-1" },
    { "XDEL", redis_keys.failed, "0-0" },
  }) do
    if not is_allowed(unpack(command)) then
      missing[#missing + 1] = command[1]
    end
  end
  if #missing > 0 then
    queue.refuse("this user may not run " .. table.concat(missing, ", ") .. ", which a replace "
      .. "needs. Nothing was changed. qctl's docs/reference/connections.md has the rights to add.")
  end
end

-- Returns the new envelope with the attempts of the old one. It also keeps the old "ready_at", and
-- so the message's age, unless the message `becomes_ready` now.
local function with_attempts_and_age(old_envelope, envelope_text, becomes_ready)
  local _, attempts_spent = envelope.read(old_envelope)
  local ready_since = becomes_ready and tonumber(clock.seconds_text) or ready_at.read(old_envelope)
  envelope_text = ready_since and ready_at.set(envelope_text, ready_since) or envelope_text
  if attempts_spent > 0 then
    return attempt_fields.with_attempts(envelope_text, attempts_spent,
      attempt_fields.was_rejected(old_envelope, attempts_spent))
  end
  return envelope_text
end

-- Stores the new envelope, and moves the message if its part or the new due time requires that. A
-- dead letter is retried.
local function store_replacement(message, envelope_text, options)
  local part = message.part
  local due = options.due > clock.ms and options.due or 0
  if part == "claimed" then
    claims.mark_replaced(message, envelope_text, due, options.priority)
  elseif message.is_parked then
    message.envelope = ready_at.set(envelope_text, clock.seconds_text)
    if not (queue.uses_ordering and ordering.retry_dead_letter(message, due, options.priority)) then
      enqueue(message, due, options.priority)
    end
    locations.remove(part, { message })
    queue.add_to_counter("retried", 1)
    record_event("retried", { message }, "replaced by a publish", options.operator)
  else
    local old_envelope = message.envelope
    message.envelope = with_attempts_and_age(old_envelope, envelope_text,
      part == "delayed" and due == 0)
    if part == "followers" then
      ordering.rewrite_successor(message, due, options.priority)
    elseif part == "pending" and due == 0 then
      redis.call("LSET", redis_keys.pending, -message.handle - 1, message.envelope)
      pending_front.update_cache(message.id, old_envelope, message.envelope)
    else
      enqueue(message, due, options.priority)
      locations.remove(part, { message })
    end
  end
end

-- Replaces the message of one id.
--   live_messages   the id's messages, at least one. Several are a conflict
--   build_envelope  a function that returns the new envelope for a timestamp
--   first_line      the new first line of the id's record
--   options         as in lib/produce/publish.lua, and the `operator`
-- Returns "replaced" or "conflict", and the state that the message was in. A change of the ordering
-- key is a conflict.
function replace.run(live_messages, build_envelope, first_line, options)
  local message = live_messages[1]
  message.envelope = message.envelope or claims.read_envelope(message.handle)
  local _, _, timestamp = envelope.read(message.envelope)
  timestamp = tostring(timestamp):match("^[1-9]%d*$") or clock.seconds_text
  local envelope_text = build_envelope(timestamp)
  local state = deduplicate.STATES[message.part]
  local changes_key = not message.unreadable
    and ordering_key_of(message.envelope) ~= ordering_key_of(envelope_text)
  if #live_messages > 1 or changes_key then
    return "conflict", state
  end
  if options.track then
    features.enable(queue, "track")
  end
  if options.has_keys then
    features.enable(queue, "order")
  end
  store_replacement(message, envelope_text, options)
  queue.add_to_counter("edited", 1)
  if options.track and not outcomes.read(message.id) then
    outcomes.open(message.id, true)
  end
  -- An entry that another client has pushed has no record.
  local record_text = redis.call("HGET", redis_keys.ids, message.id)
  if record_text then
    local tag = record_text:match("^%S+ %d+( [#@]%d*)") or "" -- it stays in its batch or schedule
    index.set_first_line(message.id, record_text, first_line .. tag)
  end
  return "replaced", state
end

return replace
