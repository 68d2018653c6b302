-- Takes one step of the migration to format 3 (see lib/index/migration.lua). Each sweep also takes
-- a step.
--
-- Used by  A publish that needs the complete index: `qctl publish --replace`, or the publish of a
--          known id.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     None.
-- Reply    Whether another step would get further (0|1).
-- Cost     Bounded.
-- Repeat   Safe. A repeat takes the next step.
local migration = require("lib.index.migration")
local queue = require("lib.queue")

queue.open("pending", "claims", "waiting", "failed", "quarantine")

return migration.step() and 1 or 0
