-- Sets fields of the policy or the pause flag, and returns the policy.
--
-- KEYS   the queue's
-- ARGV   none only reads. Otherwise the operator, the event and its reason for the journal, and
--        pairs of meta field and value
-- Reply  paused (0|1), max attempts, least and most backoff in ms, id retention in ms (0: for
--        ever), track (0|1), outcome retention in ms, the features ("" in format 1), whether
--        failures let their key go on (0|1), max running, the rate's count and period, the burst
-- Cost   O(1), but for raising the format
-- Repeat safe
local journal = require("lib.journal")
local limits = require("lib.limits")
local outcomes = require("lib.outcomes")
local pending = require("lib.pending")
local policy = require("lib.policy")
local queue = require("lib.queue")
local upgrade = require("lib.upgrade")

local meta = queue.keys.meta
local operator, event, reason = ARGV[1], ARGV[2], ARGV[3]

queue.open()

local changes, needed, is_news = {}, {}, false
for i = 4, #ARGV, 2 do
  changes[ARGV[i]] = ARGV[i + 1]
  needed[#needed + 1] = upgrade.needed_by(ARGV[i], ARGV[i + 1])
  is_news = is_news or (redis.call("HGET", meta, ARGV[i]) or "0") ~= ARGV[i + 1]
end
local settings = policy.read(changes)
local most_running, rate, period, burst = limits.read(changes)
for _, feature in ipairs(needed) do
  upgrade.check(feature)
end

if #ARGV > 0 then
  queue.run_even_if_full()
  redis.call("HSET", meta, unpack(ARGV, 4))
  queue.stamp()
  for _, feature in ipairs(needed) do
    upgrade.run(feature)
  end
  if changes.paused == "0" or changes.rate then
    pending.wake()
  end
  if is_news then
    journal(event, {}, reason, operator)
  end
end
local tracks_all, outcome_retention = outcomes.settings()
return {
  settings.paused and 1 or 0, settings.max_attempts,
  settings.backoff_min, settings.backoff_max, settings.id_retention,
  tracks_all and 1 or 0, outcome_retention, queue.features or "",
  redis.call("HGET", meta, "skip_key_failures") == "1" and 1 or 0,
  most_running, rate, period, burst,
}
