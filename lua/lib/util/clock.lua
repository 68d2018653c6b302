-- The server's time, read once per script. The fields that end in `_text` are strings of digits.
local time = redis.call("TIME")
-- Always 16 digits, so that these strings sort in time order.
local micros_text = time[1] .. ("00000" .. time[2]):sub(-6)
local ms_text = micros_text:sub(1, -4)

local clock = {
  ms = tonumber(ms_text),
  seconds_text = time[1],
  ms_text = ms_text,
  micros_text = micros_text,
}

-- Formats a whole number as digits. Concatenation would print a large number as 1.79e+15, and %d
-- overflows on a 32-bit server.
function clock.digits(number)
  return string.format("%.0f", number)
end

return clock
