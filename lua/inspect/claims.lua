-- Reads a page of claims, earliest deadline first. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   count, the score and the receipt to start after, the detail of a row, an
--        owner ("" for any), ids (none for all)
-- Reply  the time in µs, and the page as lib/states/pages.lua describes it
-- Cost   O(count), bounded
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local count, score, receipt = math.min(tonumber(ARGV[1]), bounds.COUNT), ARGV[2], ARGV[3]
local detail, owner, ids = ARGV[4], ARGV[5], pages.ids(6)

queue.open("claims", "leases")

return { clock.stamp, pages.claims(score, receipt, count, ids, owner, detail) }
