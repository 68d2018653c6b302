-- Passes the keys of claims that are about to be acked on to their followers. This is order.drop,
-- for many at once. Every keyed message comes through here, so it spares itself calls and strings.
local bounds = require("lib.util.bounds")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

local LONGEST_RUN = 16 -- followers that are read at once, for as long as they are small

-- For each claim that is its key's head: its place among the headers, its ticket, and the next.
local function heads_of(headers)
  local places, heads, seconds, is_met, count = {}, {}, {}, {}, 0
  local call, find, match, tickets = redis.call, string.find, string.match, queue.keys.tickets
  for place, header in ipairs(headers) do
    local mark = header and find(header, "\31", 1, true)
    local key, tab_and_id
    if mark then
      key, tab_and_id = match(header, "^([^\t]+)(\t.*)", mark + 1)
    end
    if key and not is_met[key] then
      local pair =
        call("ZRANGE", tickets, "[" .. key .. "\t", "(" .. key .. "\n", "BYLEX", "LIMIT", "0", "2")
      if pair[1] and find(pair[1], tab_and_id, -#tab_and_id, true) then
        count, is_met[key] = count + 1, true
        places[count], heads[count], seconds[count] = place, pair[1], pair[2] or ""
      end
    end
  end
  return places, heads, seconds
end

-- Returns for how many of the headers, which the byte bound can cut short, and the bytes moved.
return function(headers)
  local keys, places, heads, seconds = queue.keys, heads_of(headers)
  local started, messages, done, run, bytes = {}, {}, 0, 1, 0
  while done < #heads and bytes < bounds.BYTES do
    local last, before = math.min(done + run, #heads), bytes
    local texts = redis.call("HMGET", keys.followers, unpack(seconds, done + 1, last))
    for i = done + 1, last do
      local second, text = seconds[i], texts[i - done]
      local id = text and second:match("^[^\t]*\t[^\t]*\t0\t0\t(.*)") -- no delay, and no priority
      if id then
        local n = #started + 1
        started[n], bytes = second, bytes + #text
        messages[n] = { part = "followers", handle = second, id = id, envelope = text }
      elseif second ~= "" then
        local ordering = require("lib.ordering.ordering")
        bytes = bytes + ordering.start(second)
      end
    end
    done, run = last, bytes - before < 65536 and LONGEST_RUN or 1
  end
  pending.push(messages)
  bounds.call("HDEL", keys.followers, started)
  bounds.call("ZREM", keys.tickets, done < #heads and { unpack(heads, 1, done) } or heads)
  return done < #heads and places[done + 1] - 1 or #headers, bytes
end
