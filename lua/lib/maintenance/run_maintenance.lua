-- The maintenance that each sweep does after reclaiming. It takes a step of the migration, prunes
-- old ids, gaps, outcomes and batches, and frees ordering keys.
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

-- Without this interval, each idle worker would cause a write to the disk every second.
local RECORD_EVERY_MS = 5000

-- Notes in the hash `stats` when the latest sweep ran, and who ran it.
local function record_sweep(operator)
  local stats = KEYS[queue.STATS_POSITION]
  local swept_at = tonumber(redis.pcall("HGET", stats, "swept_at")) or 0
  if queue.stored_version and math.abs(clock.ms - swept_at) >= RECORD_EVERY_MS then
    redis.pcall("HSET", stats, "swept_at", clock.ms_text, "swept_by", operator)
  end
end

-- `settings` is the result of `policy.read`. Returns:
--   1  whether more maintenance may be left
--   2  how many stranded ordering keys were freed
--   3  whether this call has completed the migration
return function(settings, operator)
  local has_more = false
  local freed_keys = 0
  local has_migrated = false
  if not index.is_complete() then
    local migration = require("lib.index.migration")
    has_more = migration.step()
    has_migrated = index.is_complete()
  end
  has_more = has_more
    or id_retention.prune(settings.id_retention, 500, redis.call("LLEN", queue.redis_keys.pending))
  has_more = pending_numbers.prune_gaps() or has_more
  if queue.uses_tracking then
    local outcomes = require("lib.history.outcomes")
    local taken_externally = require("lib.history.taken_externally")
    has_more = taken_externally.close_outcomes(200) or has_more
    has_more = outcomes.prune(200) or has_more
  end
  if queue.uses_ordering then
    local ordering = require("lib.ordering.ordering")
    local stranded_keys = require("lib.ordering.stranded_keys")
    has_more = ordering.unblock_keys() or has_more
    freed_keys = stranded_keys.free_if_idle()
  end
  if queue.uses_batches then
    local maintain_batches = require("lib.batches.maintain_batches")
    has_more = maintain_batches() or has_more
  end
  record_sweep(operator)
  return has_more, freed_keys, has_migrated
end
