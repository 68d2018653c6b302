-- Publishes a batch so that the latest message of each id wins. See lib/produce/replace.lua.
--
-- KEYS   the queue's
-- ARGV   the first six of publish.lua; the operator; whether the caller has scanned pending for the
--        first message (0|1), that id's record before the scan, and the envelope that the scan
--        found (each "" for none); then the messages, as for publish.lua
-- Reply  as publish.lua, with "replaced" or "conflict" and the state that the id's message was in.
--        The caller may also be asked to "scan" for the next message
-- Cost   O(batch), bounded, and for a pending message the walk to it from the nearer end
-- Repeat replaces again. If the message was claimed meanwhile, that makes it run once more
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local lists = require("lib.util.lists")
local lookup = require("lib.index.lookup")
local outcomes = require("lib.history.outcomes")
local locations = require("lib.states.locations")
local policy = require("lib.settings.policy")
local publish = require("lib.produce.publish")
local queue = require("lib.queue")
local replace = require("lib.produce.replace")

local FIRST = 11

local keys = queue.keys
local name, was_scanned, scanned_record, scanned = ARGV[1], ARGV[8] == "1", ARGV[9], ARGV[10]
local terms = {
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

local handled, request, others, bytes = 0, "", {}, 0
for i = FIRST, #ARGV, 3 do
  local id, members = ARGV[i], ARGV[i + 2]
  local stored = redis.call("HGET", keys.ids, id)
  local found, scan, is_unlocated = lookup.find(id, stored)
  local is_worth_a_scan = scan and redis.call("LLEN", keys.pending) <= bounds.COUNT
  if #found == 0 and (is_unlocated or is_worth_a_scan) then
    local is_scan_valid = was_scanned and i == FIRST and scanned_record == (stored or "")
    local depth = is_scan_valid and scanned ~= "" and lists.locate(keys.pending, scanned, -1)
    if not (depth or is_scan_valid and scanned == "") then
      request = "scan"
      break
    end
    found[1] = depth and locations.waiting("pending", depth, scanned) or nil
  end

  local function envelope_from(timestamp)
    return '{"pid":' .. cjson.encode(id) .. ',"queue":' .. name .. ',"timestamp":' .. timestamp
      .. "," .. members .. "}"
  end
  local text = envelope_from(clock.seconds)
  local head = publish.fingerprint(ARGV[i + 1], text) .. " " .. clock.now
  -- Whether the earlier message has just ended must not decide whether this one has a result.
  terms.track = ARGV[5] == "1" or queue.tracks
    and (outcomes.read(id) ~= nil or (stored or ""):find("\n=done tracked$") ~= nil)
  if #found == 0 then
    id_retention.clear_places(id, index_record.parse(stored))
    publish.enqueue({ { id = id, envelope = text, head = head } }, terms)
  else
    local status, state = replace.run(found, envelope_from, head, terms)
    others[#others + 1], others[#others + 2], others[#others + 3] = handled, status, state
    bytes = bytes + #found[1].envelope
  end
  handled = handled + 1
  if bytes >= bounds.BYTES or lists.is_spent() then
    break
  end
end
publish.prune(retention, handled)
return { handled, request, others }
