-- Deletes a coalescing marker (see foreign/utopia/lib/php_lists.lua), if it still names the given
-- pid.
--
-- Used by  `qctl utopia` and `qctl rescue`, where the marker is in another cluster slot than the
--          job.
-- KEYS     1  the marker
-- ARGV     1  the pid
-- Reply    None.
-- Cost     O(1).
-- Repeat   Safe.
local php_lists = require("foreign.utopia.lib.php_lists")

local marker = KEYS[1]
local pid = ARGV[1]

php_lists.transfer_marker(marker, pid, nil)
