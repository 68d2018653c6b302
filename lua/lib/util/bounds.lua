-- The bounds that keep every script short: a script handles at most COUNT messages, and stops after
-- about BYTES of envelopes. qctl/format/checks.py has the same two numbers.
local bounds = { COUNT = 1000, BYTES = 4 * 1024 * 1024 }

-- Runs `command redis_key values...` in chunks of 1,000 values, because `unpack` fails near 8,000.
-- The chunk size is even, so pairs stay together. Returns the last reply. With no values, it runs
-- nothing.
function bounds.call_chunked(command, redis_key, values)
  local count = #values
  local reply = nil
  for first = 1, count, 1000 do
    local last = count < first + 999 and count or first + 999
    reply = redis.call(command, redis_key, unpack(values, first, last))
  end
  return reply
end

-- Returns up to COUNT values of ARGV, from position `first` on.
function bounds.arguments(first)
  return { unpack(ARGV, first, math.min(#ARGV, first + bounds.COUNT - 1)) }
end

return bounds
