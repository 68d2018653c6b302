-- Changes one counter of the PHP workers, but never to below zero.
--
-- Used by  `qctl utopia` and `qctl rescue`, where the counter is in another cluster slot than the
--          jobs.
-- KEYS     1  the counter
-- ARGV     1  the amount to add, which may be negative
-- Reply    None.
-- Cost     O(1).
-- Repeat   Not safe: a repeat changes the counter again.
local php_lists = require("foreign.utopia.lib.php_lists")

local counter = KEYS[1]
local change = tonumber(ARGV[1])

-- This first write changes nothing, and lets a server at maxmemory run the rest.
redis.pcall("RENAMENX", counter, counter)
php_lists.add_to_counter(counter, change)
