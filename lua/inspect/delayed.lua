-- Reads a page of delayed messages, earliest due first. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   count, the score and the token to start after, ids (none for all)
-- Reply  the time in µs, and the page as lib/states/pages.lua describes it
-- Cost   O(count), bounded
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local count, score, token = math.min(tonumber(ARGV[1]), bounds.COUNT), ARGV[2], ARGV[3]

queue.open("delayed", "waiting")

return { clock.stamp, pages.delayed(score, token, count, bounds.BYTES, pages.ids(4)) }
