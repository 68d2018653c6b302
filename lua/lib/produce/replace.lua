-- Gives a live message a new payload and due time, for `publish --replace`.
--
-- A claimed message gets its new envelope at once, since its holder has the old one already. Its
-- header is marked, and lib/produce/replaced_claims.lua then runs it once more, however the claim ends.
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local enqueue = require("lib.states.enqueue")
local envelope = require("lib.format.envelope")
local deduplicate = require("lib.produce.deduplicate")
local features = require("lib.settings.features")
local pending_front = require("lib.index.pending_front")
local record_event = require("lib.history.record_event")
local index = require("lib.index.index")
local is_allowed = require("lib.util.is_allowed")
local ordering_key_of = require("lib.format.ordering_key_of")
local attempt_fields = require("lib.format.attempt_fields")
local ordering = require("lib.ordering.ordering")
local outcomes = require("lib.history.outcomes")
local locations = require("lib.states.locations")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")

local keys = queue.keys
local replace = {}

-- A command that an ACL refused midway would leave a message in two places. So a replace first asks
-- for each command that a producer's least rights lack.
function replace.check_rights()
  local missing = {}
  for _, command in ipairs({
    { "LSET", keys.woken, "9", "" }, { "LREM", keys.woken, "1", "none" }, { "LLEN", keys.woken },
    { "LINDEX", keys.woken, "0" }, { "LPOS", keys.woken, "none" }, { "ZREM", keys.delayed, "" },
    { "ZSCORE", keys.delayed, "" }, { "ZCOUNT", keys.delayed, "0", "0" },
    { "HEXISTS", keys.claims, "" }, { "XRANGE", keys.failed, "0-1", "0-1" },
    { "XDEL", keys.failed, "0-0" },
  }) do
    missing[#missing + 1] = not is_allowed(unpack(command)) and command[1] or nil
  end
  if #missing > 0 then
    queue.refuse("this user may not run " .. table.concat(missing, ", ") .. ", which a replace "
      .. "needs. Nothing was changed. qctl's docs/reference/connections.md has the rights to add.")
  end
end

-- A message that waits keeps its attempts, and its age while it stays pending.
local function with_marks_of(old, text, becomes_ready)
  local _, spent = envelope.read(old)
  local since = becomes_ready and tonumber(clock.seconds) or ready_at.read(old)
  text = since and ready_at.note(text, since) or text
  return spent > 0 and attempt_fields.with_attempts(text, spent, attempt_fields.was_rejected(old, spent)) or text
end

local function store(message, text, terms)
  local part, due = message.part, terms.due > clock.ms and terms.due or 0
  if part == "claimed" then
    claims.replace(message, text, due, terms.priority)
  elseif message.is_parked then
    message.envelope = ready_at.note(text, clock.seconds)
    if not (queue.orders and ordering.resume(message, due, terms.priority)) then
      enqueue(message, due, terms.priority)
    end
    locations.remove(part, { message })
    queue.count("retried", 1)
    record_event("retried", { message }, "replaced by a publish", terms.operator)
  else
    local old = message.envelope
    message.envelope = with_marks_of(old, text, part == "delayed" and due == 0)
    if part == "followers" then
      ordering.rewrite(message, due, terms.priority)
    elseif part == "pending" and due == 0 then
      redis.call("LSET", keys.pending, -message.handle - 1, message.envelope)
      pending_front.replace(message.id, old, message.envelope)
    else
      enqueue(message, due, terms.priority)
      locations.remove(part, { message })
    end
  end
end

-- `found` are the id's live messages. `envelope_from` makes the new envelope for a timestamp.
-- Returns "replaced" or "conflict", and the state that the message was in.
function replace.run(found, envelope_from, head, terms)
  local message = found[1]
  message.envelope = message.envelope or claims.envelope(message.handle)
  local _, _, timestamp = envelope.read(message.envelope)
  local text = envelope_from(tostring(timestamp):match("^[1-9]%d*$") or clock.seconds)
  local state = deduplicate.STATES[message.part]
  if #found > 1 or not message.unreadable and ordering_key_of(message.envelope) ~= ordering_key_of(text) then
    return "conflict", state
  end
  if terms.track then
    features.enable(queue, "track")
  end
  if terms.has_keys then
    features.enable(queue, "order")
  end
  store(message, text, terms)
  queue.count("edited", 1)
  if terms.track and not outcomes.read(message.id) then
    outcomes.begin(message.id, true)
  end
  local stored = redis.call("HGET", keys.ids, message.id) -- another client's entry has no record
  if stored then
    index.set_head(message.id, stored, head)
  end
  return "replaced", state
end

return replace
