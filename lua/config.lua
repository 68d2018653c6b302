-- Sets fields of the policy or the pause flag, and returns the policy.
--
-- KEYS   the queue's
-- ARGV   none only reads. Otherwise the operator, the event and its reason for the journal, and
--        pairs of meta field and value. The value "" removes a field
-- Reply  paused (0|1), max attempts, least and most backoff in ms, id retention in ms (0: for
--        ever), track (0|1), outcome retention in ms, the features, whether
--        failures let their key go on (0|1), max running, the rate's count and period, the burst,
--        the format, whether the index is complete (0|1), and a list of the stored thresholds
-- Cost   O(1)
-- Repeat safe
local clock = require("lib.util.clock")
local features = require("lib.settings.features")
local index = require("lib.index.index")
local write_journal = require("lib.history.write_journal")
local limits = require("lib.settings.limits")
local lost_meta = require("lib.maintenance.lost_meta")
local outcomes = require("lib.history.outcomes")
local pending = require("lib.states.pending")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")

local meta = queue.keys.meta
local operator, event, reason = ARGV[1], ARGV[2], ARGV[3]

queue.open()

local changes, needed, is_news, sets_policy = {}, {}, false, false
for i = 4, #ARGV, 2 do
  changes[ARGV[i]] = ARGV[i + 1]
  needed[#needed + 1] = features.needed_by(ARGV[i], ARGV[i + 1])
  local stored = redis.call("HGET", meta, ARGV[i]) or ARGV[i + 1] == "" and "" or "0"
  is_news = is_news or stored ~= ARGV[i + 1]
  sets_policy = sets_policy or event == "configured" and not ARGV[i]:find("^threshold_")
end
-- Setting the policy is the remedy for a lost meta hash.
for _, feature in ipairs(sets_policy and lost_meta.features(queue.keys) or {}) do
  needed[#needed + 1] = feature
end
if sets_policy and (queue.has_lost_meta or redis.call("HGET", meta, "meta_lost")) then
  queue.need("pending", "waiting", "claims", "failed", "quarantine") -- for the recount
end
local settings = policy.read(changes)
local most_running, rate, period, burst = limits.read(changes)
for _, feature in ipairs(needed) do
  features.use(queue, feature) -- it may refuse
end

-- A second pause keeps the time of the first, and its reason unless it gives a new one.
local function record_pause()
  local was_paused = queue.settings[1] == "1"
  if not was_paused then
    redis.call("HSET", meta, "paused_at", clock.now)
  end
  if not was_paused or reason ~= "" and reason ~= redis.call("HGET", meta, "pause_reason") then
    redis.call("HSET", meta, "paused_by", operator, "pause_reason", reason)
    is_news = true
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
  queue.stamp()
  if event == "paused" then
    record_pause()
  elseif event == "resumed" then
    redis.call("HDEL", meta, "paused_at", "paused_by", "pause_reason")
  end
  for _, feature in ipairs(needed) do
    features.enable(queue, feature)
  end
  if sets_policy and redis.call("HDEL", meta, "meta_lost") == 1 then
    local rebase_counters = require("lib.maintenance.rebase_counters")
    rebase_counters()
  end
  if changes.paused == "0" or changes.rate then
    pending.wake()
  end
  if is_news then
    write_journal(event, {}, reason, operator)
  end
end
local tracks_all, outcome_retention = outcomes.settings()
return {
  settings.paused and 1 or 0, settings.max_attempts,
  settings.backoff_min, settings.backoff_max, settings.id_retention,
  tracks_all and 1 or 0, outcome_retention, queue.features or "",
  redis.call("HGET", meta, "skip_key_failures") == "1" and 1 or 0,
  most_running, rate, period, burst,
  tonumber(queue.is_stamped or queue.FORMAT), index.is_complete() and 1 or 0,
  -- In the order of qctl/input/thresholds.py.
  redis.call("HMGET", meta, "threshold_max_pending", "threshold_max_age", "threshold_max_expired",
    "threshold_max_failed", "threshold_max_quarantined", "threshold_max_blocked_keys",
    "threshold_max_job_time", "threshold_min_workers", "threshold_max_pause", "threshold_max_ids",
    "threshold_max_missing"),
}
