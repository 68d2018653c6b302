-- The keys of one queue, and the checks that come before any write.
--
-- Redis cannot roll a script back. So every script checks first, and then adds a message to its
-- new place before it removes it from the old one: a command that fails midway loses nothing.
local clock = require("lib.util.clock")

-- A script's own keys come after so many PARTS. STATS and WAITS are the places of those keys.
-- INDEXED is the field of `ids` that says how far the index is complete; see lib/index/migration.lua.
local queue = { FORMAT = "3", PARTS = 29, STATS = 20, WAITS = 22, INDEXED = "\0qctl:indexed" }

-- Every queue script gets these KEYS, in the order of qctl/format/keys.py.
local keys = {
  pending = KEYS[1], meta = KEYS[2], ids = KEYS[3], claims = KEYS[4], leases = KEYS[5],
  settled = KEYS[6], delayed = KEYS[7], waiting = KEYS[8], failed = KEYS[9], quarantine = KEYS[10],
  wake = KEYS[11], woken = KEYS[12], journal = KEYS[13], outcomes = KEYS[14], ended = KEYS[15],
  cancels = KEYS[16],
}
if #KEYS > 23 then -- the scripts that every message passes are spared these
  keys.workers = KEYS[24]
  keys.reports = KEYS[25]
  keys.outbox = KEYS[26]
  keys.arrived = KEYS[27]
  keys.routes = KEYS[28]
  keys.removals = KEYS[29]
end
queue.keys = keys

local TYPES = {
  pending = "list", claims = "hash", leases = "zset", settled = "zset",
  delayed = "zset", waiting = "hash", failed = "stream", quarantine = "stream",
}

-- Ends the script. Servers wrap script errors in text of their own, hence the markers.
function queue.refuse(message)
  error("[qctl]" .. message .. "[/qctl]", 0)
end

function queue.expect(key, kind)
  local actual = redis.call("TYPE", key).ok
  if actual ~= kind and actual ~= "none" then
    queue.refuse("key " .. key .. " has the wrong type: a " .. actual .. ", not a " .. kind
      .. ". Nothing was changed. Rename or delete that key.")
  end
end

-- Checks the types of the named parts. Those that few scripts use are left to `expect`.
function queue.need(...)
  for i = 1, select("#", ...) do
    local part = select(i, ...)
    queue.expect(keys[part], TYPES[part])
  end
end

-- Checks the format version and the types of `ids` and the named parts. Reads the policy's fields.
function queue.open(...)
  local meta = redis.pcall("HMGET", keys.meta, "paused", "max_attempts", "backoff_min",
    "backoff_max", "id_retention", "version", "sampled", "features")
  if meta.err then
    queue.expect(keys.meta, "hash")
    error(meta.err, 0) -- raised as a table, it would lose its text on Redis 6.2
  end
  local stamped = meta[6]
  queue.settings, queue.is_stamped, queue.sampled = meta, stamped, tonumber(meta[7])
  if stamped ~= queue.FORMAT or meta[8] then
    local features = require("lib.settings.features")
    features.open(queue, stamped, meta[8])
  end
  queue.expect(keys.ids, "hash")
  queue.need(...)
end

-- At maxmemory Redis refuses a script only if its first write could add data. This write removes
-- nothing, and so lets the rest run. It also makes a replica refuse, rather than answer stale.
function queue.run_even_if_full()
  redis.call("HDEL", keys.meta, "")
end

-- The opposite: as a script's first write, this adds no data, but a full server refuses it.
function queue.refuse_if_full()
  redis.call("ZADD", keys.delayed, "XX", 0, "no token")
end

-- Every script that changes a message calls this. It raises a queue of an older format.
function queue.stamp()
  if queue.is_stamped ~= queue.FORMAT then
    redis.call("HSET", keys.meta, "version", queue.FORMAT)
    if queue.features then
      redis.call("HSET", keys.meta, "features", queue.features)
    end
    if queue.has_lost_meta then
      redis.call("HSET", keys.meta, "meta_lost", "1")
    elseif not queue.is_stamped then
      redis.call("HSET", keys.ids, queue.INDEXED, "all") -- a new queue has nothing to migrate
    else
      redis.call("HDEL", keys.ids, queue.INDEXED)
    end
    queue.is_stamped = queue.FORMAT
  end
end

local has_waiters

-- Whether a client waits for the end of any message. See lib/history/waiters.lua.
function queue.has_waiters()
  if has_waiters == nil then
    has_waiters = redis.call("TYPE", KEYS[queue.WAITS]).ok == "zset"
  end
  return has_waiters
end

-- Counters are statistics: one that is not a number stays as it is, and stops no message.
function queue.count(name, amount)
  if amount > 0 then
    queue.stamp()
    local even = (clock.ms - clock.ms % 10000) / 5000 -- lib/stats/sample_counters.lua explains these numbers
    local number = name == "claimed" and even + 1 or even
    if queue.sampled ~= even + 1 and queue.sampled ~= number then
      local sample_counters = require("lib.stats.sample_counters")
      sample_counters(queue, number)
    end
    redis.pcall("HINCRBY", keys.meta, name, amount)
  end
end

return queue
