-- Counts a queue's messages in each state, and reads the other figures of its summary. It changes
-- nothing.
--
-- Used by  `qctl inspect`, the other health commands, and whatever needs a queue's counts.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1...  the names of the counters in `meta` to read
-- Reply    A flat list of name and value. The names are at the end of this file. Times are in ms,
--          and 0 where there is none.
-- Cost     O(log n).
-- Repeat   Safe.
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local envelope = require("lib.format.envelope")
local index = require("lib.index.index")
local limits = require("lib.settings.limits")
local lists = require("lib.util.lists")
local order_entries = require("lib.ordering.order_entries")
local outbox = require("lib.transfer.outbox")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")
local ready_at = require("lib.format.ready_at")
local repair = require("lib.maintenance.repair")
local schedules = require("lib.schedules.schedules")

local redis_keys = queue.redis_keys
local now = clock.ms_text
local counter_names = ARGV

queue.open("pending", "claims", "leases", "settled", "delayed", "waiting", "failed", "quarantine")
queue.check_key_type(redis_keys.journal, "stream")
queue.check_key_type(redis_keys.cancels, "hash")
queue.check_key_type(redis_keys.workers, "zset")
queue.check_key_type(redis_keys.reports, "hash")
queue.check_key_type(redis_keys.outbox, "hash")
schedules.check_types()

-- Find the oldest pending message. Priority messages are ahead of older ones, so this reads a
-- little way past the front.
local oldest_seconds = 0
local igbinary = nil
local front_entries = lists.read(redis_keys.pending, 0, 20)
for _, envelope_text in ipairs(front_entries) do
  igbinary = igbinary or envelope.is_igbinary(envelope_text) and envelope_text -- for the client
  local _, _, timestamp = envelope.read(envelope_text)
  timestamp = ready_at.read(envelope_text) or tonumber(timestamp)
  if timestamp and timestamp >= 1 and timestamp < 1e11
    and (oldest_seconds == 0 or timestamp < oldest_seconds) then
    oldest_seconds = timestamp
  end
end

-- Returns the receipt, the deadline and the owner of the first claim in a range of deadlines.
local function first_claim(from, to)
  local found = redis.call("ZRANGEBYSCORE", redis_keys.leases, from, to,
    "WITHSCORES", "LIMIT", 0, 1)
  local claim = found[1] and claims.parse(redis.call("HGET", redis_keys.claims, found[1]))
  return found[1] or "", tonumber(found[2]) or 0, claim and claim.owner or ""
end

local function last_score(sorted_set)
  return tonumber(redis.call("ZRANGE", sorted_set, -1, -1, "WITHSCORES")[2]) or 0
end

-- `leases` is sorted by deadline, so a claim's age shows only in its receipt. If there are many
-- claims, only the first is read, and the caller has to walk them itself.
local oldest_receipt = nil
local newest_receipt = ""
local has_few_claims = redis.call("ZCARD", redis_keys.leases) <= 100
for _, receipt in ipairs(redis.call("ZRANGE", redis_keys.leases, 0, has_few_claims and -1 or 0)) do
  oldest_receipt = oldest_receipt and oldest_receipt < receipt and oldest_receipt or receipt
  newest_receipt = newest_receipt > receipt and newest_receipt or receipt
end

local due_count = redis.call("ZCOUNT", redis_keys.delayed, "-inf", now)
local due_at = due_count > 0
  and tonumber(redis.call("ZRANGE", redis_keys.delayed, 0, 0, "WITHSCORES")[2])
local workers = redis.call("ZCOUNT", redis_keys.workers, "(" .. now, "+inf")
local _, expired_at, expired_owner = first_claim("-inf", now)
local unleased_receipt, _, unleased_owner = first_claim("+inf", "+inf")
local lost_leases, lost_tokens, lost_order_entries = repair.count_missing_entries()
local lease_count = redis.call("ZCARD", redis_keys.leases)
local delayed_count = redis.call("ZCARD", redis_keys.delayed)
local complete_claims = math.floor(redis.call("HLEN", redis_keys.claims) / 2)
local lost_envelopes = math.max(0, lease_count - complete_claims)
  + math.max(0, delayed_count - redis.call("HLEN", redis_keys.waiting))

local list_length = redis.call("LLEN", redis_keys.pending)
local successors = 0
local blocked = 0
local locked = 0
local stranded = 0
local blockers = {}
if queue.uses_ordering then
  successors = redis.call("HLEN", redis_keys.followers)
  stranded = order_entries.count_stranded()
  blocked, locked = order_entries.count_ordering_keys()
  -- Messages without an ordering key hide stranded keys from that count. So also check whether some
  -- first order entries are still stored as successors.
  local unstarted_heads = 0
  for _, head in ipairs(successors > 0 and order_entries.list_heads("", 20) or {}) do
    unstarted_heads = unstarted_heads + redis.call("HEXISTS", redis_keys.followers, head)
  end
  stranded = math.max(stranded, unstarted_heads)
  blockers = redis.call("ZRANGEBYSCORE", redis_keys.blocked,
    order_entries.FAILED_SCORE, order_entries.QUARANTINED_SCORE, "WITHSCORES", "LIMIT", 0, 20)
end
-- Count the ids that have a fingerprint: all fields of `ids`, less the records without one and the
-- index's own fields.
local index_fields = redis.call("HMGET", redis_keys.ids,
  index.UNNAMED_FIELD, index.BACK_FIELD, index.FRONT_FIELD, index.PENDING_FIELD,
  queue.MIGRATION_FIELD, queue.BATCH_FIELD)
local named_ids = redis.call("HLEN", redis_keys.ids) - (tonumber(index_fields[1]) or 0)
for _, value in ipairs(index_fields) do
  named_ids = named_ids - (value and 1 or 0)
end
local moving, moving_at = outbox.count()

local schedule_records, schedule_entries = schedules.count()
local lost_schedules = math.abs(schedule_records - schedule_entries)
if schedule_records + schedule_entries == 0
  and redis.call("HGET", redis_keys.meta, "has_schedules") then
  lost_schedules = 1 -- at least
end
local first_schedule, first_tick_at = schedules.first_due("-inf")
local stuck_tick = first_schedule and require("lib.schedules.tick_messages").read_stuck()

local unfinished_batches = {}
local lost_batches, unlisted_batches = 0, 0
if queue.uses_batches then
  local batches = require("lib.batches.batches")
  local numbers = redis.call("ZRANGEBYSCORE", redis_keys.completions, "+inf", "+inf",
    "LIMIT", 0, 1000)
  for _, number in ipairs(numbers) do
    local batch = batches.read(number)
    unfinished_batches[#unfinished_batches + 1] = batch and cjson.encode(batch) or nil
  end
  lost_batches = #numbers - #unfinished_batches
  unlisted_batches = math.max(0, batches.count_unlisted())
end

return {
  "now", clock.ms,
  -- The queue's existing Redis keys plus its live workers. The keys that can exist without the
  -- queue are not counted.
  "keys", redis.call("EXISTS", unpack(KEYS)) + workers
    - redis.call("EXISTS", redis_keys.workers, redis_keys.reports, redis_keys.arrived,
      redis_keys.removals, unpack(KEYS, queue.STATS_POSITION, queue.WAITS_POSITION + 1)),
  "pending", list_length + successors,
  "behind", successors,
  "blocked_keys", blocked,
  "held_keys", locked,
  "stranded_keys", stranded,
  "blockers", blockers,
  "limited_by", queue.uses_limits and list_length + due_count > 0 and limits.active_limit() or "",
  "delayed", delayed_count + lost_tokens,
  "claimed", lease_count + lost_leases,
  "expired", redis.call("ZCOUNT", redis_keys.leases, "-inf", now),
  "unleased", redis.call("ZCOUNT", redis_keys.leases, "+inf", "+inf"),
  "failed", redis.call("XLEN", redis_keys.failed),
  "quarantined", redis.call("XLEN", redis_keys.quarantine),
  "ids", math.max(0, named_ids),
  "inconsistent", lost_leases + lost_tokens + lost_order_entries + lost_envelopes,
  "paused", policy.read().paused and 1 or 0,
  "ready_at", oldest_seconds * 1000,
  "igbinary", igbinary or "",
  "due", due_count,
  "due_at", due_at and math.max(1, due_at) or 0,
  "moving", moving,
  "moving_at", moving_at,
  "schedules", math.max(schedule_records, schedule_entries),
  "lost_schedules", lost_schedules,
  "due_schedules", redis.call("ZCOUNT", redis_keys.ticks, "-inf", now),
  "paused_schedules", redis.call("ZCOUNT", redis_keys.ticks, "+inf", "+inf"),
  "stuck_tick", stuck_tick or "",
  "first_schedule", first_schedule or "",
  "first_tick_at", first_tick_at and math.max(1, first_tick_at) or 0,
  "batches", unfinished_batches,
  "lost_batches", lost_batches,
  "unlisted_batches", unlisted_batches,
  "workers", workers,
  "workers_until", last_score(redis_keys.workers),
  "settled_at", last_score(redis_keys.settled),
  "progress_at", tonumber(redis.call("HGET", redis_keys.reports, "progress_at")) or 0,
  "oldest_receipt", oldest_receipt or "",
  "newest_receipt", newest_receipt,
  "has_all_receipts", has_few_claims and 1 or 0,
  "expired_at", math.max(0, expired_at),
  "expired_owner", expired_owner,
  "unleased_receipt", unleased_receipt,
  "unleased_owner", unleased_owner,
  "counters", redis.call("HMGET", redis_keys.meta, unpack(counter_names)),
}
