-- Reads a queue's policy, after changing some of its fields or the pause flag.
--
-- Used by  `qctl config`, `qctl pause` and `qctl resume`, and whatever needs to read the policy.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     None, to only read. Otherwise:
--          1     the operator
--          2     the event for the journal: "configured", "paused" or "resumed"
--          3     the reason for the journal
--          4...  pairs of a field of `meta` and its value. The value "" removes the field
-- Reply    1   paused (0|1)
--          2   max attempts
--          3   the shortest backoff in ms
--          4   the longest backoff in ms
--          5   the id retention in ms, or 0 for ever
--          6   whether all messages are tracked (0|1)
--          7   the outcome retention in ms
--          8   the features, joined by commas
--          9   whether a failed message is skipped, rather than blocking its ordering key (0|1)
--          10  max running
--          11  the rate's count
--          12  the rate's period in ms
--          13  the burst
--          14  the format version
--          15  whether the index is complete (0|1)
--          16  a list of the stored thresholds
-- Cost     O(1).
-- Repeat   Safe.
local clock = require("lib.util.clock")
local features = require("lib.settings.features")
local index = require("lib.index.index")
local limits = require("lib.settings.limits")
local lost_meta = require("lib.maintenance.lost_meta")
local outcomes = require("lib.history.outcomes")
local pending = require("lib.states.pending")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local write_journal = require("lib.history.write_journal")

local meta = queue.redis_keys.meta
local operator = ARGV[1]
local event = ARGV[2]
local reason = ARGV[3]

queue.open()

local changes = {}
local needed_features = {}
local has_changed = false
local sets_policy = false
for i = 4, #ARGV, 2 do
  local field = ARGV[i]
  local value = ARGV[i + 1]
  changes[field] = value
  needed_features[#needed_features + 1] = features.needed_by(field, value)
  -- A missing field counts as unchanged by a removal, and by the value 0.
  local stored = redis.call("HGET", meta, field) or value == "" and "" or "0"
  has_changed = has_changed or stored ~= value
  sets_policy = sets_policy or event == "configured" and not field:find("^threshold_")
end
-- Setting the policy is how an operator repairs a lost `meta` hash, so it also restores the
-- features.
for _, feature in ipairs(sets_policy and lost_meta.features_in_use(queue.redis_keys) or {}) do
  needed_features[#needed_features + 1] = feature
end
if sets_policy and (queue.has_lost_meta or redis.call("HGET", meta, "meta_lost")) then
  queue.check_types("pending", "waiting", "claims", "failed", "quarantine") -- for rebase_counters
end
local settings = policy.read(changes)
local max_running, rate, period, burst = limits.read(changes)
for _, feature in ipairs(needed_features) do
  features.check(queue, feature) -- may refuse, so it comes before the first write
end

-- Stores who paused the queue, when and why. A second pause keeps the time of the first. It also
-- keeps the operator and the reason, unless it gives a new reason.
local function record_pause()
  local was_paused = queue.meta_values[1] == "1"
  if not was_paused then
    redis.call("HSET", meta, "paused_at", clock.ms_text)
  end
  if not was_paused or reason ~= "" and reason ~= redis.call("HGET", meta, "pause_reason") then
    redis.call("HSET", meta, "paused_by", operator, "pause_reason", reason)
    has_changed = true
  end
end

if #ARGV > 0 then
  queue.run_even_if_full()
  for field, value in pairs(changes) do
    if value == "" then
      redis.call("HDEL", meta, field)
    else
      redis.call("HSET", meta, field, value)
    end
  end
  queue.write_version()
  if event == "paused" then
    record_pause()
  elseif event == "resumed" then
    redis.call("HDEL", meta, "paused_at", "paused_by", "pause_reason")
  end
  for _, feature in ipairs(needed_features) do
    features.enable(queue, feature)
  end
  if sets_policy and redis.call("HDEL", meta, "meta_lost") == 1 then
    local rebase_counters = require("lib.maintenance.rebase_counters")
    rebase_counters()
  end
  if changes.paused == "0" or changes.rate then
    pending.wake()
  end
  if has_changed then
    write_journal(event, {}, reason, operator)
  end
end
local tracks_all, outcome_retention = outcomes.settings()
return {
  settings.paused and 1 or 0, settings.max_attempts,
  settings.backoff_min, settings.backoff_max, settings.id_retention,
  tracks_all and 1 or 0, outcome_retention, queue.features or "",
  redis.call("HGET", meta, "skip_key_failures") == "1" and 1 or 0,
  max_running, rate, period, burst,
  tonumber(queue.stored_version or queue.FORMAT), index.is_complete() and 1 or 0,
  -- In the order of qctl/input/thresholds.py.
  redis.call("HMGET", meta, "threshold_max_pending", "threshold_max_age", "threshold_max_expired",
    "threshold_max_failed", "threshold_max_quarantined", "threshold_max_blocked_keys",
    "threshold_max_job_time", "threshold_min_workers", "threshold_max_pause", "threshold_max_ids",
    "threshold_max_missing"),
}
