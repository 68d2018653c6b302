-- The queue that a script works on: its Redis keys, its format version and its features, and the
-- checks that come before any write. docs/reference/format.md describes each Redis key.
--
-- Redis cannot roll a script back. So every script makes its checks first. It then adds a message
-- to the new location before it removes the message from the old one. A command that fails midway
-- therefore loses nothing.
--
-- `queue.open` sets these fields:
--   stored_version  the format version as text, or false if `meta` has none, as in a new queue
--   meta_values     the stored policy, which lib/settings/policy.lua parses
--   last_sample     the number of the latest sample (see lib/stats/sample_counters.lua)
--   features        the names of the features that the queue has used, joined by commas, or nil
--   uses_ordering   true once the queue has had a message with an ordering key
--   uses_tracking   true once the queue has tracked outcomes
--   uses_limits     true once the queue has had a rate or max-running limit
--   uses_batches    true once the queue has had a batch
--   has_lost_meta   true if `meta` has no version, but other Redis keys show that the queue is not
--                   new
--
-- lib/batches/batches.lua sets `has_new_completion` when it adds a completion to the outbox.
local clock = require("lib.util.clock")

local queue = {
  FORMAT = "3",
  KEY_COUNT = 33, -- a script's additional KEYS come after this many
  STATS_POSITION = 20, -- in KEYS
  WAITS_POSITION = 22,
  MIGRATION_FIELD = "\0qctl:indexed", -- of the hash `ids`; see lib/index/migration.lua
  BATCH_FIELD = "\0qctl:batches", -- of the hash `ids`; the number of the latest batch
}

-- Every queue script gets its KEYS in the order of qctl/format/keys.py. A larger table would slow
-- every script, so KEYS 17 to 23 are left out. On a queue that uses ordering keys,
-- lib/settings/features.lua adds `tickets`, `followers` and `blocked`. The modules that need
-- `stats`, `gaps`, `waits` or `endings` read those from KEYS. docs/reference/format.md describes
-- each key.
local redis_keys = {
  pending = KEYS[1], meta = KEYS[2], ids = KEYS[3], claims = KEYS[4], leases = KEYS[5],
  settled = KEYS[6], delayed = KEYS[7], waiting = KEYS[8], failed = KEYS[9], quarantine = KEYS[10],
  wake = KEYS[11], woken = KEYS[12], journal = KEYS[13], outcomes = KEYS[14], ended = KEYS[15],
  cancels = KEYS[16],
}
-- The rest of the full list. For speed, publish.lua, claim.lua, ack.lua and dispatch.lua get these
-- keys only when they need the outbox, or when the queue uses batches.
if #KEYS > 23 then
  redis_keys.workers = KEYS[24]
  redis_keys.reports = KEYS[25]
  redis_keys.outbox = KEYS[26]
  redis_keys.arrived = KEYS[27]
  redis_keys.routes = KEYS[28]
  redis_keys.removals = KEYS[29]
  redis_keys.schedules = KEYS[30]
  redis_keys.ticks = KEYS[31]
  redis_keys.batches = KEYS[32]
  redis_keys.completions = KEYS[33]
end
queue.redis_keys = redis_keys

local TYPES = {
  pending = "list", claims = "hash", leases = "zset", settled = "zset",
  delayed = "zset", waiting = "hash", failed = "stream", quarantine = "stream",
}

-- Ends the script with an error for the user. Servers wrap a script's error in text of their own,
-- so the markers show the client where the message is.
function queue.refuse(message)
  error("[qctl]" .. message .. "[/qctl]", 0)
end

-- Refuses if the Redis key exists with another type.
function queue.check_key_type(redis_key, expected_type)
  local actual_type = redis.call("TYPE", redis_key).ok
  if actual_type ~= expected_type and actual_type ~= "none" then
    queue.refuse("key " .. redis_key .. " has the wrong type: a " .. actual_type .. ", not a "
      .. expected_type .. ". Nothing was changed. Rename or delete that key.")
  end
end

-- Checks the types of the Redis keys with these names, which must be in TYPES. Use `check_key_type`
-- for the other keys.
function queue.check_types(...)
  for i = 1, select("#", ...) do
    local key_name = select(i, ...)
    queue.check_key_type(redis_keys[key_name], TYPES[key_name])
  end
end

-- Call this first. It reads `meta`, and checks the format version, the features, and the types of
-- `ids` and of the named Redis keys.
function queue.open(...)
  local meta = redis.pcall("HMGET", redis_keys.meta, "paused", "max_attempts", "backoff_min",
    "backoff_max", "id_retention", "version", "sampled", "features")
  if meta.err then
    queue.check_key_type(redis_keys.meta, "hash")
    error(meta.err, 0) -- an error raised as a table would lose its text on Redis 6.2
  end
  local version = meta[6]
  local last_sample = meta[7]
  local feature_names = meta[8]
  queue.meta_values = meta
  queue.stored_version = version
  queue.last_sample = tonumber(last_sample)
  if version ~= queue.FORMAT or feature_names then
    local features = require("lib.settings.features")
    features.open(queue, version, feature_names)
  end
  queue.check_key_type(redis_keys.ids, "hash")
  queue.check_types(...)
end

-- Lets the script run on a server at maxmemory. Such a server refuses a script only if the script's
-- first write could add data. So call this as the first write: it is a removal that removes
-- nothing. It also makes a replica refuse the script, rather than answer from stale data.
function queue.run_even_if_full()
  redis.call("HDEL", redis_keys.meta, "")
end

-- The opposite of `run_even_if_full`. As a script's first write, this adds no data, but a server at
-- maxmemory refuses it.
function queue.refuse_if_full()
  redis.call("ZADD", redis_keys.delayed, "XX", 0, "no token")
end

-- Stores the current format version, unless the queue has it already. Every script that changes a
-- message calls this. For a queue of an older format, this starts the migration.
function queue.write_version()
  if queue.stored_version ~= queue.FORMAT then
    redis.call("HSET", redis_keys.meta, "version", queue.FORMAT)
    if queue.features then
      redis.call("HSET", redis_keys.meta, "features", queue.features)
    end
    if queue.has_lost_meta then
      redis.call("HSET", redis_keys.meta, "meta_lost", "1")
    elseif not queue.stored_version then
      -- A new queue has nothing to migrate.
      redis.call("HSET", redis_keys.ids, queue.MIGRATION_FIELD, "all")
    else
      redis.call("HDEL", redis_keys.ids, queue.MIGRATION_FIELD)
    end
    queue.stored_version = queue.FORMAT
  end
end

local has_waiters -- cached for the rest of the script

-- Whether a client is waiting for the end of any message. See lib/history/waiters.lua.
function queue.has_waiters()
  if has_waiters == nil then
    has_waiters = redis.call("TYPE", KEYS[queue.WAITS_POSITION]).ok == "zset"
  end
  return has_waiters
end

-- Adds to a counter in `meta`, after taking a sample of the counters if one is due. Counters are
-- only statistics, so a counter that is not a number stays as it is, and causes no error.
function queue.add_to_counter(name, amount)
  if amount > 0 then
    queue.write_version()
    -- lib/stats/sample_counters.lua explains the even and odd sample numbers.
    local even_sample = (clock.ms - clock.ms % 10000) / 5000
    local sample_number = name == "claimed" and even_sample + 1 or even_sample
    if queue.last_sample ~= even_sample + 1 and queue.last_sample ~= sample_number then
      local sample_counters = require("lib.stats.sample_counters")
      sample_counters(queue, sample_number)
    end
    redis.pcall("HINCRBY", redis_keys.meta, name, amount)
  end
end

return queue
