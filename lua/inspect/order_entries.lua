-- Reads a page of successors, by ordering key and in order. Or it reads the order entries of the
-- heads that should be pending, delayed or claimed. lib/ordering/order_entries.lua defines these
-- terms. It changes nothing.
--
-- Used by  Every walk over pending messages (successors), and the search for stranded keys (heads).
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     "followers" for successors, or "heads"
--          2     the most order entries to read
--          3     the cursor to start after, or ""
--          4     when the walk began in µs, or 0 for now. Successors that came later are left out
--          5     the ordering key whose successors to read, or "" for all
--          6...  the ids of the successors to keep, or none for all
-- Reply    1  when the walk began, to give again for the next page
--          2  the next cursor, or nil at the end
--          3  how many order entries were read, or 0 for "heads"
--          4  the rows (see `successor_row` in lib/states/pages.lua), or the heads' order entries
-- Cost     O(count), bounded.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local order_entries = require("lib.ordering.order_entries")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local wants_heads = ARGV[1] == "heads"
local count = math.min(tonumber(ARGV[2]), bounds.COUNT)
local cursor = ARGV[3]
local began_at = ARGV[4]
local ordering_key = ARGV[5]
local ids = pages.id_set(6)
began_at = began_at == "0" and clock.micros_text or began_at

queue.open()
if not queue.uses_ordering then
  return { began_at, false, 0, {} }
end

if wants_heads then
  local heads, next_cursor = order_entries.list_heads(cursor, count)
  return { began_at, next_cursor or false, 0, heads }
end

local range_start = "(" .. (cursor == "" and ordering_key .. "\t" or cursor)
local range_end = ordering_key == "" and "+" or "(" .. ordering_key .. "\n"
local page = redis.call("ZRANGE", redis_keys.tickets, range_start, range_end, "BYLEX", "LIMIT", 0,
  count)
local rows = {}
local read_count = 0
local bytes = 0
for i, order_entry in ipairs(page) do
  local number = order_entry:match("\t(%d+)") or ""
  -- If this entry was added after the walk began, so was the rest of its ordering key.
  local is_later = began_at < number and number <= clock.micros_text
  local envelope_text = not is_later and (not ids or ids[order_entries.id_of(order_entry)])
    and redis.call("HGET", redis_keys.followers, order_entry)
  if envelope_text then
    rows[#rows + 1] = pages.successor_row(order_entry, envelope_text)
    bytes = bytes + #envelope_text
  end
  read_count = i
  cursor = is_later and order_entries.ordering_key_of(order_entry) .. "\n" or order_entry
  if bytes >= bounds.BYTES then
    break
  end
end
return { began_at, (read_count < #page or #page == count) and cursor, read_count, rows }
