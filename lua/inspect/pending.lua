-- Reads a page of the pending list. It changes nothing.
--
-- Other clients push and pop between two pages, so a position in the list goes stale. The part that
-- is left to read is therefore given as a *window*: a number of entries that end at the *mark*,
-- which is the envelope of the window's last entry. qctl/storage/pending_walk.py explains more.
--
-- Used by  Every walk over pending messages, as in `qctl inspect` and `qctl purge`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the most entries to read
--          2     1 to read from the window's front, or -1 to read from its back
--          3     the window's size, or -1 for the whole list and no mark
--          4     the mark
--          5     how many entries were behind the mark at the last read
--          6...  the ids to keep, or none for all
-- Reply    1  a count that rises whenever qctl removes an entry from the middle of the list. If the
--             mark is gone, the reply ends here
--          2  the list's length
--          3  the depth of the window's first entry
--          4  the window's size
--          5  how many entries were read
--          6  the first 256 bytes of the first entry that was read
--          7  the first 256 bytes of the next entry to read, or ""
--          8  the new mark, or nil if the mark stays
--          9  a flat list of depth and envelope
-- Cost     O(count), bounded. Redis also walks to the mark and to the page.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local lists = require("lib.util.lists")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local pending_key = queue.redis_keys.pending
local count = math.min(tonumber(ARGV[1]), bounds.COUNT)
local step = tonumber(ARGV[2])
local window_size = tonumber(ARGV[3])
local mark = ARGV[4]
local behind_mark = tonumber(ARGV[5])
local ids = pages.id_set(6)

queue.open("pending")

local removals = pages.sum_counters("purged", "quarantined", "cancelled", "moved", "edited")
local length = redis.call("LLEN", pending_key)
local last_depth = length - 1
local new_mark = false
if window_size < 0 then
  window_size = length
  new_mark = redis.call("LINDEX", pending_key, 0)
else
  last_depth = lists.locate(pending_key, mark, last_depth - behind_mark, true)
end
if not last_depth then
  return { removals }
end

window_size = math.min(window_size, last_depth + 1)
local first_depth = last_depth + 1 - window_size
local depth = step == 1 and first_depth or last_depth
local entries = lists.read(pending_key, depth, math.min(count, window_size), step)
local next_entry = #entries < window_size and lists.read(pending_key, depth + step * #entries, 1)[1]
return {
  removals,
  length,
  first_depth,
  window_size,
  #entries,
  (entries[1] or next_entry or ""):sub(1, 256),
  (next_entry or ""):sub(1, 256),
  step == -1 and next_entry or new_mark,
  pages.pending_rows(entries, depth, step, ids),
}
