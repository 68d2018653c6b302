-- What a sweep does beside reclaiming: it migrates, prunes old ids and outcomes, and frees ordering
-- keys. It also notes in `stats` when it ran, and who ran it.
local clock = require("lib.util.clock")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local pending_numbers = require("lib.index.pending_numbers")
local queue = require("lib.queue")

local RECORD_EVERY_MS = 5000 -- or each idle worker would write to the disk every second

local function record_sweep(operator)
  local stats = KEYS[queue.STATS]
  local swept_at = tonumber(redis.pcall("HGET", stats, "swept_at")) or 0
  if queue.is_stamped and math.abs(clock.ms - swept_at) >= RECORD_EVERY_MS then
    redis.pcall("HSET", stats, "swept_at", clock.now, "swept_by", operator)
  end
end

-- Returns whether more may be left to do, how many stranded keys it freed, and whether it has
-- completed the index.
return function(settings, operator)
  local has_more, freed_keys, has_migrated = false, 0, false
  if not index.is_complete() then
    local migration = require("lib.index.migration")
    has_more = migration.step()
    has_migrated = index.is_complete()
  end
  has_more = has_more
    or id_retention.prune(settings.id_retention, 500, redis.call("LLEN", queue.keys.pending))
  has_more = pending_numbers.prune_gaps() or has_more
  if queue.tracks then
    local outcomes = require("lib.history.outcomes")
    local taken_externally = require("lib.history.taken_externally")
    has_more = taken_externally.close(200) or has_more
    has_more = outcomes.prune(200) or has_more
  end
  if queue.orders then
    local ordering = require("lib.ordering.ordering")
    local stranded_keys = require("lib.ordering.stranded_keys")
    has_more = ordering.sweep() or has_more
    freed_keys = stranded_keys.sweep()
  end
  record_sweep(operator)
  return has_more, freed_keys, has_migrated
end
