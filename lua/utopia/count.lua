-- Changes one counter of the PHP workers, never below zero.
--
-- KEYS   the counter
-- ARGV   the change
-- Reply  none
-- Cost   O(1)
-- Repeat counts again
local stock = require("utopia.stock")

stock.count(KEYS[1], tonumber(ARGV[1]))
