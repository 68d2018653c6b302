-- Changes one counter of the PHP workers, never below zero.
--
-- KEYS   the counter
-- ARGV   the change
-- Reply  none
-- Cost   O(1)
-- Repeat counts again
local php_lists = require("foreign.utopia.lib.php_lists")

local counter, change = KEYS[1], tonumber(ARGV[1])

redis.pcall("RENAMENX", counter, counter) -- changes nothing, so that a full server runs the rest
php_lists.count(counter, change)
