-- Deletes a coalescing marker, if a pid still holds it.
--
-- KEYS   the marker
-- ARGV   the pid
-- Reply  none
-- Cost   O(1)
-- Repeat safe
local stock = require("foreign.utopia.stock")

stock.pass_marker(KEYS[1], ARGV[1], nil)
