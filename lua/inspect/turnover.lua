-- Reads, at one instant, the places that a message in motion passes: the front of pending, the
-- first delayed messages and the claims. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   how many claims had been made at the last look (-1 for none), whether to read the
--        envelopes of claims (0|1), ids (none for all)
-- Reply  how many claims have been made, and how many messages have gone back to wait; then, if
--        the first has changed: how many more claims can only take messages that were read here
--        or are yet to arrive (-1 for any number), and the rows of pending, delayed and claimed
--        messages, as lib/pages.lua describes them
-- Cost   bounded: a third for each place
local bounds = require("lib.bounds")
local lists = require("lib.lists")
local pages = require("lib.pages")
local queue = require("lib.queue")

local list = queue.keys.pending
local claimed_before, with_envelopes, ids = tonumber(ARGV[1]), ARGV[2] == "1", pages.ids(3)
local count, bytes = math.floor(bounds.COUNT / 3), bounds.BYTES / 3

queue.open("pending", "delayed", "waiting", "claims", "leases")

local claimed = pages.moves("claimed")
local returned = pages.moves("rescheduled", "released", "reclaimed", "retried")
if claimed == claimed_before then
  return { claimed, returned }
end

local front = lists.read(list, 0, count, 1, bytes)
local delayed, _, _, read, has_more = unpack(pages.delayed("-inf", "", count, bytes, ids))
local lead = math.min(#front < redis.call("LLEN", list) and #front or math.huge,
  has_more == 1 and #front + read or math.huge)
return {
  claimed, returned, lead == math.huge and -1 or lead, pages.pending(front, 0, 1, ids), delayed,
  pages.claims("-inf", "", count, bytes, ids, "", with_envelopes)[1],
}
