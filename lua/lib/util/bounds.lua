-- What keeps every script short.
local bounds = { COUNT = 1000, BYTES = 4 * 1024 * 1024 }

-- Runs `command key values...` in chunks, because unpack fails near 8,000 values.
-- The chunk size is even, so pairs stay together. Returns the last reply.
function bounds.call(command, key, values)
  local count, reply = #values, nil
  for first = 1, count, 1000 do
    local last = count < first + 999 and count or first + 999
    reply = redis.call(command, key, unpack(values, first, last))
  end
  return reply
end

-- ARGV from `first` on, cut at the count bound.
function bounds.arguments(first)
  return { unpack(ARGV, first, math.min(#ARGV, first + bounds.COUNT - 1)) }
end

return bounds
