-- Reads a page of failed or quarantined messages, oldest first. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   "failed" or "quarantine", count, first and last entry as XRANGE takes them, whether to
--        return envelopes (0|1), ids or entries (none for all). A last entry of "+" is fixed as
--        the stream's last
-- Reply  that last entry, the first of the next page (nil at the end), and a list of entry, id,
--        attempt, owner, reason, unreadable (0|1), origin, envelope and its size
-- Cost   O(count), bounded
local bounds = require("lib.bounds")
local pages = require("lib.pages")
local parked = require("lib.parked")
local queue = require("lib.queue")

local part, count = ARGV[1], math.min(tonumber(ARGV[2]), bounds.COUNT)
local from, last, with_envelopes, wanted = ARGV[3], ARGV[4], ARGV[5] == "1", pages.ids(6)
local stream = queue.keys[part]

queue.open(part)

if last == "+" then
  local newest = redis.call("XREVRANGE", stream, "+", "-", "COUNT", 1)[1]
  last = newest and newest[1] or "0-0"
end
local rows, bytes = {}, 0
for _ = 1, count do
  local message = parked.first(stream, from, last)
  if not message then
    return { last, false, rows }
  elseif not wanted or wanted[message.id or ""] or wanted[message.entry] then
    rows[#rows + 1] = {
      message.entry, message.id or "", tonumber(message.attempt) or 0, message.owner or "",
      message.reason or "", message.unreadable == "1" and 1 or 0, message.origin or "",
      with_envelopes and message.envelope or "", #message.envelope,
    }
  end
  from, bytes = "(" .. message.entry, bytes + #message.envelope
  if bytes >= bounds.BYTES then
    break
  end
end
return { last, from, rows }
