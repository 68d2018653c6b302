-- The server's time, read once a script.
local time = redis.call("TIME")
-- Microseconds as 16 digits, so that text order is time order.
local stamp = time[1] .. ("00000" .. time[2]):sub(-6)
local now = stamp:sub(1, -4)

local clock = {
  seconds = time[1],
  now = now, -- milliseconds, as digits
  ms = tonumber(now),
  stamp = stamp,
}

-- Concatenation would print a large number as 1.79e+15, and %d overflows on a 32-bit server.
function clock.digits(number)
  return string.format("%.0f", number)
end

return clock
