-- Reads a page of failed or quarantined messages, oldest first. It changes nothing.
--
-- Used by  Every walk over dead letters, as in `qctl inspect` and `qctl retry`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     "failed" or "quarantine"
--          2     the most entries to read
--          3     the start of the range, as XRANGE takes it
--          4     the end of the range. "+" stands for the entry that is the stream's last now
--          5     whether to return envelopes (0|1)
--          6...  the message ids or stream entry ids to keep, or none for all
-- Reply    1  the end of the range, to give again for the next page
--          2  the start of the next page, or nil at the end
--          3  the rows (see `dead_letter_row` in lib/states/pages.lua)
--          4  how many entries were read
-- Cost     O(count), bounded.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local dead_letters = require("lib.states.dead_letters")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local part = ARGV[1]
local count = math.min(tonumber(ARGV[2]), bounds.COUNT)
local range_start = ARGV[3]
local range_end = ARGV[4]
local with_envelopes = ARGV[5] == "1"
local ids = pages.id_set(6)
local stream = queue.redis_keys[part]

queue.open(part)

if range_end == "+" then
  local newest = redis.call("XREVRANGE", stream, "+", "-", "COUNT", 1)[1]
  range_end = newest and newest[1] or "0-0"
end
-- Entries are read one by one, to keep within the byte bound. Only a long walk asks for full pages,
-- and it reads groups of entries for as long as they are small.
local max_group_size = count == bounds.COUNT and 16 or 1
local rows = {}
local read_count = 0
local bytes = 0
local group_size = 1
while read_count < count and bytes < bounds.BYTES do
  local messages = dead_letters.read(stream, range_start, range_end,
    math.min(group_size, count - read_count))
  local bytes_before = bytes
  if #messages == 0 then
    return { range_end, false, rows, read_count }
  end
  for _, message in ipairs(messages) do
    if not ids or ids[message.id or ""] or ids[message.entry] then
      rows[#rows + 1] = pages.dead_letter_row(message, with_envelopes)
    end
    range_start = message.entry
    read_count = read_count + 1
    bytes = bytes + #message.envelope
    if bytes >= bounds.BYTES then
      break
    end
  end
  range_start = "(" .. range_start
  group_size = bytes - bytes_before < 65536 and math.min(2 * group_size, max_group_size) or 1
end
return { range_end, range_start, rows, read_count }
