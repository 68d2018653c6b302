-- Reads a page of claims, earliest deadline first. It changes nothing.
--
-- Used by  Every walk over claimed messages, as in `qctl inspect` and `qctl export`.
-- KEYS     The queue's Redis keys (see lib/queue.lua).
-- ARGV     1     the most claims to read
--          2, 3  the score and the receipt to start after
--          4     the detail of each row: "receipts", "headers" or "envelopes"
--          5     an owner or a host whose claims to keep, or "" for all
--          6...  the ids to keep, or none for all
-- Reply    1  the time in µs
--          2  the page (see `sorted_set_page` and `claim_reader` in lib/states/pages.lua)
-- Cost     O(count), bounded.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local clock = require("lib.util.clock")
local pages = require("lib.states.pages")
local queue = require("lib.queue")

local count = math.min(tonumber(ARGV[1]), bounds.COUNT)
local after_score = ARGV[2]
local after_receipt = ARGV[3]
local detail = ARGV[4]
local owner = ARGV[5]
local ids = pages.id_set(6)

queue.open("claims", "leases")

local page = pages.claims_page(after_score, after_receipt, count, ids, owner, detail)
return { clock.micros_text, page }
