-- Removes entries from a stretch of one list.
--
-- KEYS   the list
-- ARGV   the depth and the length of the stretch, then entries
-- Reply  for each entry, 1 if it was removed and 0 if it was not there
-- Cost   O(stretch), which the caller bounds, and one pass to it
-- Repeat safe
local lists = require("lib.util.lists")
local php_lists = require("foreign.utopia.lib.php_lists")

local list = KEYS[1]
local find = php_lists.finder(list, tonumber(ARGV[1]), tonumber(ARGV[2]))

local results, depths = {}, {}
for i = 3, #ARGV do
  local found = find(ARGV[i])
  results[i - 2], depths[#depths + 1] = found and 1 or 0, found
end
redis.call("LTRIM", list, 0, -1) -- removes nothing, so that a full server runs the rest
lists.remove(list, depths)
return results
