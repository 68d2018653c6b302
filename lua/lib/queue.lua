-- The keys of one queue, and the checks that come before any write.
--
-- Redis cannot roll a script back. So every script checks first, and then adds a message to its
-- new place before it removes it from the old one: a command that fails midway loses nothing.
local clock = require("lib.clock")

-- A script's own keys come after so many PARTS. STATS is the place of the key `stats`.
local queue = { PARTS = 24, STATS = 20 }

-- Every queue script gets these KEYS, in the order of qctl/format/keys.py.
local keys = {
  pending = KEYS[1], meta = KEYS[2], ids = KEYS[3], claims = KEYS[4], leases = KEYS[5],
  settled = KEYS[6], delayed = KEYS[7], waiting = KEYS[8], failed = KEYS[9], quarantine = KEYS[10],
  wake = KEYS[11], woken = KEYS[12], journal = KEYS[13], outcomes = KEYS[14], ended = KEYS[15],
  cancels = KEYS[16],
}
if #KEYS > 20 then -- the scripts that every message passes are spared these
  keys.workers = KEYS[21]
  keys.reports = KEYS[22]
  keys.outbox = KEYS[23]
  keys.arrived = KEYS[24]
end
queue.keys = keys

local TYPES = {
  pending = "list", ids = "hash", claims = "hash", leases = "zset", settled = "zset",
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

-- Checks the format version and the types of the named parts, and reads what lib.policy needs.
function queue.open(...)
  local meta = redis.pcall("HMGET", keys.meta,
    "paused", "max_attempts", "backoff_min", "backoff_max", "id_retention", "version", "sampled")
  if meta.err then
    queue.expect(keys.meta, "hash")
    error(meta.err, 0) -- raised as a table, it would lose its text on Redis 6.2
  end
  local stamped = meta[6]
  queue.settings, queue.is_stamped, queue.sampled = meta, stamped, tonumber(meta[7])
  if stamped ~= "1" then
    local features = require("lib.features")
    features.open(queue, stamped)
  end
  queue.need(...)
end

-- At maxmemory Redis refuses a script only if its first write could add data. This write removes
-- nothing, and so lets the rest run. It also makes a replica refuse, rather than answer stale.
function queue.run_even_if_full()
  redis.call("HDEL", keys.meta, "")
end

function queue.stamp()
  if not queue.is_stamped then
    redis.call("HSET", keys.meta, "version", queue.features and "2" or "1")
    if queue.features then
      redis.call("HSET", keys.meta, "features", queue.features)
    end
    if queue.has_lost_meta then
      redis.call("HSET", keys.meta, "meta_lost", "1")
    end
    queue.is_stamped = true
  end
end

-- Counters are statistics: one that is not a number stays as it is, and stops no message.
function queue.count(name, amount)
  if amount > 0 then
    queue.stamp()
    local even = (clock.ms - clock.ms % 10000) / 5000 -- lib/sample.lua explains these numbers
    local number = name == "claimed" and even + 1 or even
    if queue.sampled ~= even + 1 and queue.sampled ~= number then
      local sample = require("lib.sample")
      sample(queue, number)
    end
    redis.pcall("HINCRBY", keys.meta, name, amount)
  end
end

return queue
