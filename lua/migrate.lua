-- Takes one step of the migration to format 3, which a sweep also does. See lib/index/migration.lua.
--
-- KEYS   the queue's
-- Reply  whether another step would get further (0|1)
-- Cost   bounded
-- Repeat safe: it takes the next step
local migration = require("lib.index.migration")
local queue = require("lib.queue")

queue.open("pending", "claims", "waiting", "failed", "quarantine")

return migration.step() and 1 or 0
