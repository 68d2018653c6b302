-- Removes entries from a range of one list of the PHP workers.
--
-- Used by  `qctl utopia` and `qctl rescue`, where the list is in another cluster slot than the
--          queue.
-- KEYS     1  the list
-- ARGV     1, 2  the first depth and the length of the range to search
--          3...  the entries to remove
-- Reply    For each entry, 1 if it was removed, or 0 if it was not there.
-- Cost     O(range), which the caller bounds. Redis also walks to the range.
-- Repeat   Safe.
local lists = require("lib.util.lists")
local php_lists = require("foreign.utopia.lib.php_lists")

local list = KEYS[1]
local depth = tonumber(ARGV[1])
local length = tonumber(ARGV[2])

local find = php_lists.make_finder(list, depth, length)

local results, removed_depths = {}, {}
for i = 3, #ARGV do
  local found_depth = find(ARGV[i])
  results[i - 2] = found_depth and 1 or 0
  removed_depths[#removed_depths + 1] = found_depth
end
-- This first write removes nothing, and lets a server at maxmemory run the rest.
redis.call("LTRIM", list, 0, -1)
lists.remove(list, removed_depths)
return results
