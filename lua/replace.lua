-- Publishes a chunk so that the latest message of each id wins. A live message is replaced (see
-- lib/produce/replace.lua), and any other id is published as new.
--
-- The index cannot always locate a pending message. The script then stops, and asks the caller to
-- scan the pending list for that id. The caller sends the remaining messages again, with the result
-- of the scan.
--
-- Used by  `qctl publish --replace`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1-6    as for publish.lua
--          7      the operator
--          8      whether the caller has scanned the pending list for the first message's id (0|1)
--          9      that id's record before the scan, or ""
--          10     the envelope that the scan has found, or ""
--          11...  the messages, as for publish.lua
-- Reply    1  how many messages were handled. The caller sends the rest again
--          2  what the caller must do before it sends the rest: "", "migrate" or "scan"
--          3  a flat list with three values for each id that had a live message: its position (from
--             0), "replaced" or "conflict", and the state that the live message was in
-- Cost     O(chunk), bounded. For a pending message, Redis also walks to it from the nearer end of
--          the list.
-- Repeat   Replaces again. If the message was claimed in between, it runs once more.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local lists = require("lib.util.lists")
local locations = require("lib.states.locations")
local lookup = require("lib.index.lookup")
local outcomes = require("lib.history.outcomes")
local policy = require("lib.settings.policy")
local publish = require("lib.produce.publish")
local queue = require("lib.queue")
local replace = require("lib.produce.replace")

local FIRST_MESSAGE = 11 -- the position in ARGV

local redis_keys = queue.redis_keys
local name_json = ARGV[1]
local was_scanned = ARGV[8] == "1"
local scanned_record = ARGV[9]
local scanned_envelope = ARGV[10]
local wants_tracking = ARGV[5] == "1"
local options = {
  priority = ARGV[2] == "1",
  due = math.max(clock.ms + tonumber(ARGV[3]), tonumber(ARGV[4])),
  has_keys = ARGV[6] == "1",
  operator = ARGV[7],
}

queue.open("pending", "claims", "delayed", "waiting", "failed", "quarantine")
local retention = policy.read().id_retention
queue.refuse_if_full()
replace.check_rights()
if not index.is_complete() then
  return { 0, "migrate", {} }
end

local handled = 0
local next_step = ""
local not_enqueued = {}
local bytes = 0
for i = FIRST_MESSAGE, #ARGV, 3 do
  local id = ARGV[i]
  local fingerprint = ARGV[i + 1]
  local members = ARGV[i + 2]
  local record_text = redis.call("HGET", redis_keys.ids, id)
  local live_messages, scan_needed, is_unlocated = lookup.find(id, record_text)
  local is_worth_a_scan = scan_needed and redis.call("LLEN", redis_keys.pending) <= bounds.COUNT
  if #live_messages == 0 and (is_unlocated or is_worth_a_scan) then
    local is_scan_valid = was_scanned and i == FIRST_MESSAGE
      and scanned_record == (record_text or "")
    local depth = is_scan_valid and scanned_envelope ~= ""
      and lists.locate(redis_keys.pending, scanned_envelope, -1)
    if not (depth or is_scan_valid and scanned_envelope == "") then
      next_step = "scan"
      break
    end
    live_messages[1] = depth and locations.from_envelope("pending", depth, scanned_envelope) or nil
  end

  local function build_envelope(timestamp)
    return '{"pid":' .. cjson.encode(id) .. ',"queue":' .. name_json .. ',"timestamp":' .. timestamp
      .. "," .. members .. "}"
  end
  local envelope_text = build_envelope(clock.seconds_text)
  local first_line = publish.fingerprint(fingerprint, envelope_text) .. " " .. clock.ms_text
  -- The new message is tracked if the earlier message of its id was, even if that message has just
  -- ended. Otherwise timing would decide whether a result is kept.
  options.track = wants_tracking or queue.uses_tracking
    and (outcomes.read(id) ~= nil or (record_text or ""):find("\n=done tracked$") ~= nil)
  if #live_messages == 0 then
    id_retention.mark_gone(id, index_record.parse(record_text))
    publish.enqueue({ { id = id, envelope = envelope_text, first_line = first_line } }, options)
  else
    local status, state = replace.run(live_messages, build_envelope, first_line, options)
    local filled = #not_enqueued
    not_enqueued[filled + 1] = handled
    not_enqueued[filled + 2] = status
    not_enqueued[filled + 3] = state
    bytes = bytes + #live_messages[1].envelope
  end
  handled = handled + 1
  if bytes >= bounds.BYTES or lists.is_over_budget() then
    break
  end
end
publish.prune(retention, handled)
return { handled, next_step, not_enqueued }
