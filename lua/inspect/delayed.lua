-- Reads a page of delayed messages, earliest due time first. It changes nothing.
--
-- Used by  Every walk over delayed messages, as in `qctl inspect` and `qctl export`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the most messages to read
--          2, 3  the score and the token to start after
--          4...  the ids to keep, or none for all
-- Reply    1  the time in µs
--          2  the page (see `sorted_set_page` and `delayed_page` in lib/states/pages.lua)
-- Cost     O(count), bounded.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local count = math.min(tonumber(ARGV[1]), bounds.COUNT)
local after_score = ARGV[2]
local after_token = ARGV[3]
local ids = pages.id_set(4)

queue.open("delayed", "waiting")

return { clock.micros_text, pages.delayed_page(after_score, after_token, count, bounds.BYTES, ids) }
