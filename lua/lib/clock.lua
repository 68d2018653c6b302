-- The server's time, read once a script.
local time = redis.call("TIME")

local clock = {
  seconds = time[1],
  ms = time[1] * 1000 + math.floor(time[2] / 1000),
  -- Microseconds as 16 digits, so that text order is time order.
  stamp = string.format("%010d%06d", time[1], time[2]),
}

-- Concatenation would print a large number as 1.79e+15.
function clock.digits(number)
  return string.format("%d", number)
end

return clock
