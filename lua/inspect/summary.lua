-- Counts a queue's messages. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   the names of the counters to read
-- Reply  a flat list of name and value; times are in ms, and 0 where there is none
-- Cost   O(log n)
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local envelope = require("lib.format.envelope")
local index = require("lib.index.index")
local limits = require("lib.settings.limits")
local lists = require("lib.util.lists")
local outbox = require("lib.transfer.outbox")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")
local repair = require("lib.maintenance.repair")
local order_entries = require("lib.ordering.order_entries")

local keys = queue.keys
local now = clock.now

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "failed", "quarantine")
queue.expect(keys.journal, "stream")
queue.expect(keys.cancels, "hash")
queue.expect(keys.workers, "zset")
queue.expect(keys.reports, "hash")
queue.expect(keys.outbox, "hash")

-- Priority messages sit ahead of older ones, so this looks a little way past the front.
local oldest, igbinary, front = 0, nil, lists.read(keys.pending, 0, 20)
for _, text in ipairs(front) do
  igbinary = igbinary or envelope.is_igbinary(text) and text -- for the caller to read
  local _, _, timestamp = envelope.read(text)
  timestamp = ready_at.read(text) or tonumber(timestamp)
  if timestamp and timestamp >= 1 and timestamp < 1e11 and (oldest == 0 or timestamp < oldest) then
    oldest = timestamp
  end
end

-- The receipt, score and owner of the first claim in a range of deadlines.
local function first_claim(from, to)
  local found = redis.call("ZRANGEBYSCORE", keys.leases, from, to, "WITHSCORES", "LIMIT", 0, 1)
  local claim = found[1] and claims.parse(redis.call("HGET", keys.claims, found[1]))
  return found[1] or "", tonumber(found[2]) or 0, claim and claim.owner or ""
end

local function last_score(key)
  return tonumber(redis.call("ZRANGE", key, -1, -1, "WITHSCORES")[2]) or 0
end

-- Claims are sorted by deadline, so only their receipts tell their age. Many are the caller's.
local oldest_receipt, newest_receipt = nil, ""
local is_few = redis.call("ZCARD", keys.leases) <= 100
for _, receipt in ipairs(redis.call("ZRANGE", keys.leases, 0, is_few and -1 or 0)) do
  oldest_receipt = oldest_receipt and oldest_receipt < receipt and oldest_receipt or receipt
  newest_receipt = newest_receipt > receipt and newest_receipt or receipt
end

local due = redis.call("ZCOUNT", keys.delayed, "-inf", now)
local due_at = due > 0 and tonumber(redis.call("ZRANGE", keys.delayed, 0, 0, "WITHSCORES")[2])
local workers = redis.call("ZCOUNT", keys.workers, "(" .. now, "+inf")
local _, expired_at, expired_owner = first_claim("-inf", now)
local unleased_receipt, _, unleased_owner = first_claim("+inf", "+inf")
local lost_leases, lost_tokens, lost_tickets = repair.needed()
local leases, tokens = redis.call("ZCARD", keys.leases), redis.call("ZCARD", keys.delayed)
local lost_bodies = math.max(0, leases - math.floor(redis.call("HLEN", keys.claims) / 2))
  + math.max(0, tokens - redis.call("HLEN", keys.waiting))

local listed, behind = redis.call("LLEN", keys.pending), 0
local blocked, held, stranded, blockers = 0, 0, 0, {}
if queue.orders then
  behind, stranded, blocked, held = redis.call("HLEN", keys.followers), order_entries.stranded(),
    order_entries.counts()
  -- Messages without a key hide stranded heads from the counts, so some heads are looked at too.
  local waiting_heads = 0
  for _, head in ipairs(behind > 0 and order_entries.heads("", 20) or {}) do
    waiting_heads = waiting_heads + redis.call("HEXISTS", keys.followers, head)
  end
  stranded = math.max(stranded, waiting_heads)
  blockers = redis.call("ZRANGEBYSCORE", keys.blocked, order_entries.failed, order_entries.quarantine,
    "WITHSCORES", "LIMIT", 0, 20)
end
local own_fields = redis.call("HMGET", keys.ids,
  index.UNNAMED, index.BACK, index.FRONT, index.LISTED, queue.INDEXED)
local named_ids = redis.call("HLEN", keys.ids) - (tonumber(own_fields[1]) or 0)
for _, value in ipairs(own_fields) do
  named_ids = named_ids - (value and 1 or 0)
end
local moving, moving_at = outbox.count()

return {
  "now", clock.ms,
  "keys", redis.call("EXISTS", unpack(KEYS)) + workers
    - redis.call("EXISTS", keys.workers, keys.reports, keys.arrived, keys.removals,
      unpack(KEYS, queue.STATS, queue.WAITS + 1)),
  "pending", listed + behind,
  "behind", behind,
  "blocked_keys", blocked,
  "held_keys", held,
  "stranded_keys", stranded,
  "blockers", blockers,
  "limited_by", queue.limits and listed + due > 0 and limits.in_the_way() or "",
  "delayed", tokens + lost_tokens,
  "claimed", leases + lost_leases,
  "expired", redis.call("ZCOUNT", keys.leases, "-inf", now),
  "unleased", redis.call("ZCOUNT", keys.leases, "+inf", "+inf"),
  "failed", redis.call("XLEN", keys.failed),
  "quarantined", redis.call("XLEN", keys.quarantine),
  "ids", math.max(0, named_ids),
  "inconsistent", lost_leases + lost_tokens + lost_tickets + lost_bodies,
  "paused", policy.read().paused and 1 or 0,
  "ready_at", oldest * 1000,
  "igbinary", igbinary or "",
  "due", due,
  "due_at", due_at and math.max(1, due_at) or 0,
  "moving", moving,
  "moving_at", moving_at,
  "workers", workers,
  "workers_until", last_score(keys.workers),
  "settled_at", last_score(keys.settled),
  "progress_at", tonumber(redis.call("HGET", keys.reports, "progress_at")) or 0,
  "oldest_receipt", oldest_receipt or "",
  "newest_receipt", newest_receipt,
  "has_all_receipts", is_few and 1 or 0,
  "expired_at", math.max(0, expired_at),
  "expired_owner", expired_owner,
  "unleased_receipt", unleased_receipt,
  "unleased_owner", unleased_owner,
  "counters", redis.call("HMGET", keys.meta, unpack(ARGV)),
}
