-- Reads a page of pending envelopes, from one end of a window. Changes nothing.
--
-- The window is the entries that end at a mark, which is an envelope. qctl/storage/pending_walk.py says why.
--
-- KEYS   the queue's
-- ARGV   count; 1 to read from the window's front, or -1 from its back; the window's size (-1 for
--        the whole list, and no mark); the mark; how many entries were last behind it; ids (none
--        for all)
-- Reply  how many entries qctl has ever taken from the middle of the list (or more); then, unless
--        the mark is gone: the list's length, the window's first depth and its size, entries read,
--        the head of the first and that of the next, the new mark (nil if it stays), and a flat
--        list of depth and envelope
-- Cost   O(count), bounded, after the walks to the mark and to the page
local bounds = require("lib.util.bounds")
local lists = require("lib.util.lists")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local list = queue.keys.pending
local count, step = math.min(tonumber(ARGV[1]), bounds.COUNT), tonumber(ARGV[2])
local size, mark, behind, ids = tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5]), pages.ids(6)

queue.open("pending")

local removals = pages.moves("purged", "quarantined", "cancelled", "moved", "edited")
local length = redis.call("LLEN", list)
local last, new_mark = length - 1, false
if size < 0 then
  size, new_mark = length, redis.call("LINDEX", list, 0)
else
  last = lists.locate(list, mark, last - behind, true)
end
if not last then
  return { removals }
end

size = math.min(size, last + 1)
local first = last + 1 - size
local depth = step == 1 and first or last
local entries = lists.read(list, depth, math.min(count, size), step)
local following = #entries < size and lists.read(list, depth + step * #entries, 1)[1]
return {
  removals, length, first, size, #entries,
  (entries[1] or following or ""):sub(1, 256), (following or ""):sub(1, 256),
  step == -1 and following or new_mark, pages.pending(entries, depth, step, ids),
}
