-- Finds a message in the pending list by the number in its index record.
--
-- Pushes to the back get consecutive numbers, and consumers take only from the front. The sorted
-- set `gaps` has the numbers that were removed from the middle. So a message's number says how many
-- indexed messages are behind it. Entries that other clients have pushed can only put the message
-- nearer to the front than that.
local bounds = require("lib.util.bounds")
local envelope = require("lib.format.envelope")
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local lists = require("lib.util.lists")
local queue = require("lib.queue")

local gaps = KEYS[21]
local redis_keys = queue.redis_keys
local pending_numbers = {}

local MAX_PROBES = 64
local GUESSED_ROUNDS = 4 -- the rounds of a search that estimate from the numbers, before it bisects

local function has_gaps()
  return redis.call("TYPE", gaps).ok == "zset"
end

-- Returns one of the index's counters, such as `index.BACK_FIELD`.
function pending_numbers.read_counter(field)
  return tonumber(redis.call("HGET", redis_keys.ids, field)) or 0
end

-- Whether this is the number of a message that was pushed to the front.
function pending_numbers.is_front(number)
  return number < index.FIRST_FRONT
end

-- Counts the numbers above `low` and up to `high`, without the gaps.
function pending_numbers.count_between(low, high)
  return high - low - (has_gaps() and redis.call("ZCOUNT", gaps, "(" .. low, high) or 0)
end

-- Whether the user has the rights that `count_between` needs.
function pending_numbers.may_read_gaps()
  local is_allowed = require("lib.util.is_allowed")
  return not has_gaps() or is_allowed("ZCOUNT", gaps, "0", "0")
end

-- Counts the indexed messages that are behind this number in the list.
function pending_numbers.count_behind(number)
  return pending_numbers.count_between(number, pending_numbers.read_counter(index.BACK_FIELD))
end

-- Records that the messages with these numbers were removed from the middle of the list.
function pending_numbers.add_gaps(numbers)
  local scored = {}
  for _, number in ipairs(numbers) do
    if not pending_numbers.is_front(number) then
      scored[#scored + 1], scored[#scored + 2] = number, number
    end
  end
  -- A failure is ignored, because a missing gap only makes a lookup fall back on a scan.
  pcall(bounds.call_chunked, "ZADD", gaps, scored)
end

-- Whether the migration is still numbering the list. Until it is done, the numbers do not say how
-- many messages there are.
function pending_numbers.is_renumbering()
  return (redis.call("HGET", redis_keys.ids, queue.MIGRATION_FIELD) or ""):find("^pending") ~= nil
end

-- Deletes the gaps that consumers have passed. A gap has been passed if the messages that were
-- pushed after it are enough to fill the whole list. Returns whether more such gaps may be left.
function pending_numbers.prune_gaps()
  if not has_gaps() or pending_numbers.is_renumbering() then
    return false
  end
  local length = redis.call("LLEN", redis_keys.pending)
  -- Bisect for the count of passed gaps.
  local passed = 0
  local at_most = math.min(redis.call("ZCARD", gaps), 2 * bounds.COUNT)
  while passed < at_most do
    local middle = math.ceil((passed + at_most) / 2)
    local gap = tonumber(redis.call("ZRANGE", gaps, middle - 1, middle - 1)[1]) or 0
    if pending_numbers.count_behind(gap) >= length then
      passed = middle
    else
      at_most = middle - 1
    end
  end
  if passed > 0 then
    redis.call("ZREMRANGEBYRANK", gaps, 0, passed - 1)
  end
  return passed == 2 * bounds.COUNT
end

-- Returns the id's lowest number in pending. Returns nil if it has none, as for an entry that
-- another client has pushed.
function pending_numbers.number_of(id)
  local record_text = id and redis.call("HGET", redis_keys.ids, id)
  return record_text and index_record.lowest_number(index_record.parse(record_text)) or nil
end

-- Searches for the message, starting at the estimated `depth`. Each probe reads an entry, and
-- compares that entry's number with `number`. Returns the depth and the envelope, or nil.
local function search(id, number, depth, length)
  local low = 0
  local high = length - 1
  local probes = 0
  local round = 0
  while low <= high do
    depth = math.max(low, math.min(high, depth))
    round = round + 1
    local probe_depth = depth + 1
    local probed_number = nil
    while probe_depth > low and not probed_number do -- skips the entries of other clients
      probe_depth = probe_depth - 1
      probes = probes + 1
      local envelope_text = lists.entry_at(redis_keys.pending, probe_depth, length)
      local probed_id = envelope.read(envelope_text)
      if probed_id == id then
        return probe_depth, envelope_text
      elseif probes == MAX_PROBES
        or #envelope_text > 65536 and probes > 8 and lists.is_over_budget() then
        return nil
      end
      probed_number = pending_numbers.number_of(probed_id)
    end
    if probed_number and probed_number > number then
      high = probe_depth - 1
      depth = probe_depth - pending_numbers.count_between(number, probed_number)
    else
      low = depth + 1
      depth = probe_depth
        + (probed_number and pending_numbers.count_between(probed_number, number) or 0)
    end
    if round >= GUESSED_ROUNDS or not probed_number then
      depth = math.floor((low + high) / 2)
    end
  end
end

-- Returns the depth and the envelope of the message, or nil. Nil does not prove that the message
-- has left: the search gives up in a long run of other clients' entries, and in a list that is out
-- of order.
function pending_numbers.find(id, number)
  local length = redis.call("LLEN", redis_keys.pending)
  if pending_numbers.is_front(number) then
    local depth = number - index.FIRST_FRONT + pending_numbers.read_counter(index.FRONT_FIELD)
    return search(id, number, depth, length)
  end
  local estimate = length - 1 - pending_numbers.count_behind(number)
  local depth, envelope_text = search(id, number, estimate, length)
  if depth then
    return depth, envelope_text
  end
  -- Other clients may have pushed many entries behind the message and few ahead of it, so estimate
  -- from the front instead.
  local pending_front = require("lib.index.pending_front")
  local window = pending_front.read()
  if window.first_number and window.first_number <= number and not window.is_accounted_for then
    depth = window.first_depth + pending_numbers.count_between(window.first_number, number)
    return search(id, number, depth, length)
  end
end

return pending_numbers
