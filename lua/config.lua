-- Sets fields of the policy or the pause flag, and returns the policy.
--
-- KEYS   the queue's
-- ARGV   pairs of meta field and value; none only reads
-- Reply  paused (0|1), max attempts, least and most backoff in ms, id retention in ms (0: for ever)
-- Cost   O(1)
-- Repeat safe
local pending = require("lib.pending")
local policy = require("lib.policy")
local queue = require("lib.queue")

queue.open()

local changes = {}
for i = 1, #ARGV, 2 do
  changes[ARGV[i]] = ARGV[i + 1]
end
local settings = policy.read(changes)

if #ARGV > 0 then
  queue.run_even_if_full()
  redis.call("HSET", queue.keys.meta, unpack(ARGV))
  queue.stamp()
  if changes.paused == "0" then
    pending.wake()
  end
end
return {
  settings.paused and 1 or 0, settings.max_attempts,
  settings.backoff_min, settings.backoff_max, settings.id_retention,
}
