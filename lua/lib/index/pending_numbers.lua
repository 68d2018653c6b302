-- Finds a message in the pending list by the number that its record gives.
--
-- Pushes to the back draw consecutive numbers, and consumers take only from the front. The sorted
-- set `gaps` has the numbers that were removed from the middle. So a number tells how many indexed
-- messages are behind its message. Other clients' entries can only put it nearer to the front.
local bounds = require("lib.util.bounds")
local envelope = require("lib.format.envelope")
local index = require("lib.index.index")
local index_record = require("lib.index.index_record")
local lists = require("lib.util.lists")
local queue = require("lib.queue")

local gaps = KEYS[21]
local keys = queue.keys
local pending_numbers = {}

local MOST_PROBES = 64
local GUESSES = 4 -- probes that go by the numbers, before the search falls back on bisection

local function has_gaps()
  return redis.call("TYPE", gaps).ok == "zset"
end

function pending_numbers.counter(field)
  return tonumber(redis.call("HGET", keys.ids, field)) or 0
end

function pending_numbers.is_front(number)
  return number < index.FIRST_FRONT
end

-- How many live numbers are above `low`, up to `high`.
function pending_numbers.between(low, high)
  return high - low - (has_gaps() and redis.call("ZCOUNT", gaps, "(" .. low, high) or 0)
end

function pending_numbers.may_count()
  local is_allowed = require("lib.util.is_allowed")
  return not has_gaps() or is_allowed("ZCOUNT", gaps, "0", "0")
end

function pending_numbers.behind(number)
  return pending_numbers.between(number, pending_numbers.counter(index.BACK))
end

function pending_numbers.add_gaps(numbers)
  local scored = {}
  for _, number in ipairs(numbers) do
    if not pending_numbers.is_front(number) then
      scored[#scored + 1], scored[#scored + 2] = number, number
    end
  end
  pcall(bounds.call, "ZADD", gaps, scored) -- without its gaps, a lookup scans
end

-- While the migration numbers the list, the numbers do not yet tell how many messages there are.
function pending_numbers.is_renumbering()
  return (redis.call("HGET", keys.ids, queue.INDEXED) or ""):find("^pending") ~= nil
end

-- Forgets gaps that consumers have passed: so many messages were pushed after such a gap that they
-- fill the list. Returns whether more such gaps may be left.
function pending_numbers.prune_gaps()
  if not has_gaps() or pending_numbers.is_renumbering() then
    return false
  end
  local length = redis.call("LLEN", keys.pending)
  local passed, most = 0, math.min(redis.call("ZCARD", gaps), 2 * bounds.COUNT)
  while passed < most do
    local middle = math.ceil((passed + most) / 2)
    local gap = tonumber(redis.call("ZRANGE", gaps, middle - 1, middle - 1)[1]) or 0
    if pending_numbers.behind(gap) >= length then
      passed = middle
    else
      most = middle - 1
    end
  end
  if passed > 0 then
    redis.call("ZREMRANGEBYRANK", gaps, 0, passed - 1)
  end
  return passed == 2 * bounds.COUNT
end

-- The number of the entry with this id, or nil if that entry is another client's.
function pending_numbers.number_of(id)
  local stored = id and redis.call("HGET", keys.ids, id)
  return stored and index_record.first_number(index_record.parse(stored)) or nil
end

local function search(id, number, depth, length)
  local low, high, probes, round = 0, length - 1, 0, 0
  while low <= high do
    depth, round = math.max(low, math.min(high, depth)), round + 1
    local at, found = depth + 1, nil
    while at > low and not found do -- steps over the entries of other clients
      at, probes = at - 1, probes + 1
      local text = lists.entry(keys.pending, at, length)
      local other = envelope.read(text)
      if other == id then
        return at, text
      elseif probes == MOST_PROBES or #text > 65536 and probes > 8 and lists.is_spent() then
        return nil
      end
      found = pending_numbers.number_of(other)
    end
    if found and found > number then
      high, depth = at - 1, at - pending_numbers.between(number, found)
    else
      low, depth = depth + 1, at + (found and pending_numbers.between(found, number) or 0)
    end
    if round >= GUESSES or not found then
      depth = math.floor((low + high) / 2)
    end
  end
end

-- Returns the depth and the envelope of the message, or nil. That need not mean that it has left:
-- the search gives up in a long run of other clients' entries, and in a list that is out of order.
function pending_numbers.find(id, number)
  local length = redis.call("LLEN", keys.pending)
  if pending_numbers.is_front(number) then
    return search(id, number, number - index.FIRST_FRONT + pending_numbers.counter(index.FRONT), length)
  end
  local depth, text = search(id, number, length - 1 - pending_numbers.behind(number), length)
  if depth then
    return depth, text
  end
  -- Other clients may have pushed many entries behind it, and few ahead of it.
  local pending_front = require("lib.index.pending_front")
  local window = pending_front.read()
  if window.first_number and window.first_number <= number and not window.is_complete then
    depth = window.first_depth + pending_numbers.between(window.first_number, number)
    return search(id, number, depth, length)
  end
end

return pending_numbers
