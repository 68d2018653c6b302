-- Reads the schedules with the given names, or else the schedules that are due. It changes nothing.
--
-- Used by  `qctl schedule` and `qctl export`, and a worker or a drain before fire.lua.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the time in ms by which a schedule must be due, or 0 for now
--          2     how many due schedules to leave out at the start
--          3...  the names
-- Reply    1  the time in ms
--          2  the earliest due time in ms that is later than ARGV[1], or 0 if there is none
--          3  a row for each schedule, with:
--             1  its name
--             2  its record as JSON, "" if the record is lost or damaged, or nil if there is no
--                such schedule
--             3  the state of its latest message, or ""
--             4  whether one of its recent messages is unfinished (0|1)
-- Cost     O(schedules): up to 100 that are due, or as many as the caller names.
-- Repeat   Safe.
local clock = require("lib.util.clock")
local queue = require("lib.queue")
local schedules = require("lib.schedules.schedules")

local MAX_DUE = 100

local redis_keys = queue.redis_keys
local cutoff = ARGV[1] == "0" and clock.ms_text or ARGV[1]
local names = { unpack(ARGV, 3) }

queue.open("pending")
schedules.check_types()

if #names == 0 then
  names = redis.call("ZRANGEBYSCORE", redis_keys.ticks, "-inf", cutoff, "LIMIT", ARGV[2], MAX_DUE)
end
local rows = {}
for i, name in ipairs(names) do
  local schedule = schedules.read(name)
  if schedule then
    local tick_messages = require("lib.schedules.tick_messages")
    local state, unfinished_id = tick_messages.read_states(schedule)
    rows[i] = { name, cjson.encode(schedule), state or "", unfinished_id and 1 or 0 }
  else
    local exists = redis.call("ZSCORE", redis_keys.ticks, name)
      or redis.call("HGET", redis_keys.schedules, "record:" .. name)
    rows[i] = { name, exists and "", "", 0 }
  end
end
local _, next_due = schedules.first_due("(" .. cutoff)
return { clock.ms, next_due or 0, rows }
