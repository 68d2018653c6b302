-- Reads a page of failed or quarantined messages, oldest first. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   "failed" or "quarantine", count, first and last entry as XRANGE takes them, whether to
--        return envelopes (0|1), ids or entries (none for all). A last entry of "+" is fixed as
--        the stream's last
-- Reply  that last entry, the first of the next page (nil at the end), the rows (see
--        lib/states/pages.lua), and how many entries it read
-- Cost   O(count), bounded
local bounds = require("lib.util.bounds")
local pages = require("lib.states.pages")
local dead_letters = require("lib.states.dead_letters")
local queue = require("lib.queue")

local part, count = ARGV[1], math.min(tonumber(ARGV[2]), bounds.COUNT)
local from, last, with_envelopes, wanted = ARGV[3], ARGV[4], ARGV[5] == "1", pages.ids(6)
local stream = queue.keys[part]

queue.open(part)

if last == "+" then
  local newest = redis.call("XREVRANGE", stream, "+", "-", "COUNT", 1)[1]
  last = newest and newest[1] or "0-0"
end
-- Only a long walk asks for full pages. It reads in runs, for as long as the entries are small.
local longest_run = count == bounds.COUNT and 16 or 1
local rows, read, bytes, run = {}, 0, 0, 1
while read < count and bytes < bounds.BYTES do
  local messages, before = dead_letters.read(stream, from, last, math.min(run, count - read)), bytes
  if #messages == 0 then
    return { last, false, rows, read }
  end
  for _, message in ipairs(messages) do
    if not wanted or wanted[message.id or ""] or wanted[message.entry] then
      rows[#rows + 1] = pages.parked(message, with_envelopes)
    end
    from, read, bytes = message.entry, read + 1, bytes + #message.envelope
    if bytes >= bounds.BYTES then
      break
    end
  end
  from, run = "(" .. from, bytes - before < 65536 and math.min(2 * run, longest_run) or 1
end
return { last, from, rows, read }
