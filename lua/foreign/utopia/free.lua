-- Deletes a coalescing marker, if a pid still holds it.
--
-- KEYS   the marker
-- ARGV   the pid
-- Reply  none
-- Cost   O(1)
-- Repeat safe
local php_lists = require("foreign.utopia.lib.php_lists")

php_lists.pass_marker(KEYS[1], ARGV[1], nil)
