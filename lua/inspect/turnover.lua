-- Reads, at one instant, the places that a message in motion passes: the front of pending, the
-- first delayed messages and the newest claims. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   from the last look, how many claims had been made (-1 for no look) and its time; the
--        detail of a claim's row; ids (none for all)
-- Reply  how many claims have been made, and how many messages have gone back to wait; then, if
--        the first has changed: the time in µs, how many more claims can only take messages that
--        were read here or are yet to arrive (-1 for any number), whether a new claim was left
--        unread (0|1), and the rows of pending, delayed and claimed messages, as lib/pages.lua
--        describes them
-- Cost   bounded: a third for each place, and the receipts of up to 10,000 claims
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local lists = require("lib.lists")
local pages = require("lib.pages")
local queue = require("lib.queue")

local MOST_RECEIPTS = 10000

local keys = queue.keys
local claimed_before, looked_at = tonumber(ARGV[1]), ARGV[2]
local detail, ids = ARGV[3], pages.ids(4)
local count, most_bytes = math.floor(bounds.COUNT / 3), bounds.BYTES / 3

queue.open("pending", "delayed", "waiting", "claims", "leases")

local claimed = pages.moves("claimed")
local returned = pages.moves("rescheduled", "released", "reclaimed", "retried")
if claimed == claimed_before then
  return { claimed, returned }
end

-- Claims are sorted by deadline, so only their receipts tell which are new.
local function new_claims()
  if redis.call("ZCARD", keys.leases) > MOST_RECEIPTS then
    return {}, 1
  end
  local receipts, rows, bytes = {}, {}, 0
  for _, receipt in ipairs(redis.call("ZRANGE", keys.leases, 0, -1)) do
    receipts[#receipts + 1] = receipt >= looked_at and #receipts <= count and receipt or nil
  end
  local read = pages.claim_reader(receipts, ids, "", detail)
  for i, receipt in ipairs(receipts) do
    if i > count or bytes >= most_bytes then
      return rows, 1
    end
    local row, size = read(i, redis.call("ZSCORE", keys.leases, receipt))
    rows[#rows + 1], bytes = row, bytes + size
  end
  return rows, 0
end

local claims, has_unread = {}, 0
if claimed_before >= 0 then
  claims, has_unread = new_claims()
end
local front = lists.read(keys.pending, 0, count, 1, most_bytes)
local delayed, _, _, read, has_more = unpack(pages.delayed("-inf", "", count, most_bytes, ids))
local lead = math.min(#front < redis.call("LLEN", keys.pending) and #front or math.huge,
  has_more == 1 and #front + read or math.huge)
return {
  claimed, returned, clock.stamp, lead == math.huge and -1 or lead, has_unread,
  pages.pending(front, 0, 1, ids), delayed, claims,
}
