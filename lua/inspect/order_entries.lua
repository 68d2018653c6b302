-- Reads a page of the messages that wait behind their key, key by key and in order. Or it reads the
-- tickets of the heads that should be pending, delayed or claimed. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   "followers" or "heads"; count; the ticket to start after; a time in µs, after which none
--        counts (0 for now); a key ("" for all); ids (none for all)
-- Reply  that time, the ticket to go on after (nil at the end), how many it read, and the rows:
--        tickets of heads, or followers as lib/states/pages.lua describes them
-- Cost   O(count), bounded
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local pages = require("lib.states.pages")
local queue = require("lib.queue")
local order_entries = require("lib.ordering.order_entries")

local keys = queue.keys
local wants_heads, count = ARGV[1] == "heads", math.min(tonumber(ARGV[2]), bounds.COUNT)
local after, began, key, ids = ARGV[3], ARGV[4], ARGV[5], pages.ids(6)
began = began == "0" and clock.stamp or began

queue.open()
if not queue.orders then
  return { began, false, 0, {} }
end

if wants_heads then
  local heads, last = order_entries.heads(after, count)
  return { began, last or false, 0, heads }
end

local page = redis.call("ZRANGE", keys.tickets, "(" .. (after == "" and key .. "\t" or after),
  key == "" and "+" or "(" .. key .. "\n", "BYLEX", "LIMIT", 0, count)
local rows, read, bytes = {}, 0, 0
for i, ticket in ipairs(page) do
  local number = ticket:match("\t(%d+)") or ""
  local is_later = began < number and number <= clock.stamp -- and so is the rest of its key
  local text = not is_later and (not ids or ids[order_entries.id(ticket)])
    and redis.call("HGET", keys.followers, ticket)
  if text then
    rows[#rows + 1] = pages.follower(ticket, text)
    bytes = bytes + #text
  end
  read, after = i, is_later and order_entries.key(ticket) .. "\n" or ticket
  if bytes >= bounds.BYTES then
    break
  end
end
return { began, (read < #page or #page == count) and after, read, rows }
