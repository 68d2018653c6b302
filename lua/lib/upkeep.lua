-- What a sweep does beside reclaiming: it migrates, prunes old ids and outcomes, and frees ordering
-- keys. It also notes in `stats` when it ran, and who ran it.
local clock = require("lib.clock")
local ids = require("lib.ids")
local index = require("lib.index")
local positions = require("lib.positions")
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
    local migration = require("lib.migration")
    has_more = migration.step()
    has_migrated = index.is_complete()
  end
  has_more = has_more
    or ids.prune(settings.id_retention, 500, redis.call("LLEN", queue.keys.pending))
  has_more = positions.prune_gaps() or has_more
  if queue.tracks then
    local outcomes = require("lib.outcomes")
    local vanished = require("lib.vanished")
    has_more = vanished.close(200) or has_more
    has_more = outcomes.prune(200) or has_more
  end
  if queue.orders then
    local order = require("lib.order")
    local stranded = require("lib.stranded")
    has_more = order.sweep() or has_more
    freed_keys = stranded.sweep()
  end
  record_sweep(operator)
  return has_more, freed_keys, has_migrated
end
