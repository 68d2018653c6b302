-- Passes the keys of claims that are about to be acked on to their followers. This is order.drop,
-- for many at once. Returns for how many of the headers, which the byte bound can cut short.
local bounds = require("lib.bounds")
local pending = require("lib.pending")
local queue = require("lib.queue")
local tickets = require("lib.tickets")

return function(headers)
  local keys, count, bytes = queue.keys, 0, 0
  local passed, heads, started, envelopes = {}, {}, {}, {}
  while count < #headers and bytes < bounds.BYTES do
    count = count + 1
    local key, id = (headers[count] or ""):match("^%d+\t%d+\t%d+\t[^\t\31]*\31([^\t]+)\t(.*)$")
    local pair = key and not passed[key] and tickets.first(key, "2")
    if pair and pair[1] and pair[1]:sub(-#id - 1) == "\t" .. id then
      passed[key], heads[#heads + 1] = true, pair[1]
      local second = pair[2]
      local text = second and second:find("^\t[^\t]*\t0\t0\t", #key + 1)
        and redis.call("HGET", keys.followers, second)
      if text then
        started[#started + 1], envelopes[#envelopes + 1], bytes = second, text, bytes + #text
      elseif second then
        local order = require("lib.order")
        bytes = bytes + order.start(second)
      end
    end
  end
  pending.push(envelopes)
  bounds.call("HDEL", keys.followers, started)
  bounds.call("ZREM", keys.tickets, heads)
  return count, bytes
end
