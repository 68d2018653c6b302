-- The order of each key. A message holds a ticket from its publish to its end.
--
-- A ticket is KEY, NUMBER, DUE, FRONT (0|1) and ID, joined by tabs. The sorted set `tickets` has
-- them all at one score, so those of a key lie together, in order. The message of the first is the
-- key's head, and is in one of the usual places. `followers` has the envelopes of the others.
--
-- `blocked` scores the ticket of a failed or quarantined message by its state, negated while others
-- are ahead. A head that was removed can hold its key a while, and is then scored by until when.
local claims = require("lib.states.claims")
local clock = require("lib.util.clock")
local queue = require("lib.queue")

local keys = queue.keys
local order_entries = { failed = 1, quarantine = 2 }

function order_entries.first(key, count)
  return redis.call("ZRANGE", keys.tickets, "[" .. key .. "\t", "(" .. key .. "\n", "BYLEX",
    "LIMIT", "0", count or "1")
end

-- The last of a key's tickets, or the one before `ticket`.
function order_entries.last(key, ticket)
  return redis.call("ZRANGE", keys.tickets, "(" .. (ticket or key .. "\n"), "[" .. key .. "\t",
    "BYLEX", "REV", "LIMIT", "0", "1")[1]
end

function order_entries.id(ticket)
  return ticket:match("^[^\t]*\t[^\t]*\t%d+\t[01]\t(.*)$") or ""
end

function order_entries.key(ticket)
  return ticket:match("^[^\t]*")
end

-- The due time (0 for none), and whether it goes to the front.
function order_entries.terms(ticket)
  local due, front = ticket:match("^[^\t]*\t[^\t]*\t(%d+)\t([01])\t")
  return tonumber(due) or 0, front == "1"
end

-- Returns the ticket, and whether others are ahead. Its number is the time in microseconds, unless
-- the clock has not passed the one before.
function order_entries.draw(key, id, due, front)
  local last = order_entries.last(key)
  local number = math.max(tonumber(clock.stamp), 1 + (last and last:match("\t(%d+)") or 0))
  local ticket = key .. string.format("\t%.0f\t%.0f\t%s\t", number, due, front and 1 or 0) .. id
  redis.call("ZADD", keys.tickets, "0", ticket)
  return ticket, last ~= nil
end

-- Its score in `blocked`, or nil.
function order_entries.block(ticket)
  return tonumber(redis.call("ZSCORE", keys.blocked, ticket))
end

function order_entries.is_held(ticket)
  return (order_entries.block(ticket) or 0) > order_entries.quarantine
end

-- How many keys are blocked, how many are held, and how many others have a head.
function order_entries.counts()
  local followers = redis.call("HLEN", keys.followers)
  local marked = redis.call("ZCARD", keys.blocked)
  local heads = redis.call("ZCARD", keys.tickets) - followers - marked
  return redis.call("ZCOUNT", keys.blocked, order_entries.failed, order_entries.quarantine),
    redis.call("ZCOUNT", keys.blocked, "(" .. order_entries.quarantine, "+inf"),
    math.max(heads, followers > 0 and marked == 0 and 1 or 0) -- `tickets` may have been lost
end

-- The ticket before this one, unless there is none, or its message is gone.
function order_entries.ahead(ticket)
  local ahead = order_entries.last(order_entries.key(ticket), ticket)
  return ahead and not order_entries.is_held(ahead) and ahead or nil
end

-- No message is ahead of this one any more. If it is failed or quarantined, it now blocks its key.
function order_entries.bring_forward(ticket)
  local block = ticket and order_entries.block(ticket)
  if block and block < 0 then
    redis.call("ZADD", keys.blocked, -block, ticket)
  end
end

-- Adds another ticket for the same message, which comes right after this one. With a `due` time, it
-- has new terms.
function order_entries.reissue(ticket, due, front)
  local new = ticket:gsub("\t(%d+)%-?(%d*)(\t%d+\t[01])", function(number, issued, terms)
    return string.format("\t%s-%.0f", number, math.max(clock.stamp, 1 + (tonumber(issued) or 0)))
      .. (due and string.format("\t%.0f\t%d", due, front and 1 or 0) or terms)
  end, 1)
  redis.call("ZADD", keys.tickets, "0", new)
  return new
end

-- Of `count` keys after this place, the first tickets that are not in `blocked`. Also returns the
-- place to go on after, or nil at the end.
function order_entries.heads(after, count)
  local heads = {}
  for _ = 1, count do
    local head = redis.call("ZRANGE", keys.tickets, "(" .. after, "+", "BYLEX", "LIMIT", 0, 1)[1]
    if not head then
      return heads
    end
    heads[#heads + 1], after = not order_entries.block(head) and head or nil, order_entries.key(head) .. "\n"
  end
  return heads, after
end

-- How many messages are pending, delayed or claimed, without the followers.
function order_entries.live()
  return redis.call("LLEN", keys.pending) + redis.call("HLEN", keys.waiting) + claims.total()
end

-- At least so many heads are nowhere. Messages without a key can hide others.
function order_entries.stranded()
  local _, _, heads = order_entries.counts()
  return math.max(0, heads - order_entries.live())
end

return order_entries
