-- Reads a page of failed or quarantined messages, oldest first. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   "failed" or "quarantine", count, first and last entry as XRANGE takes them, whether to
--        return envelopes (0|1). A last entry of "+" is fixed as the stream's last
-- Reply  that last entry, and a list of entry, id, attempt, owner, reason, unreadable (0|1),
--        envelope and its size; the list is empty at the end
-- Cost   O(count), bounded
local bounds = require("lib.bounds")
local parked = require("lib.parked")
local queue = require("lib.queue")

local part, count = ARGV[1], math.min(tonumber(ARGV[2]), bounds.COUNT)
local from, last, with_envelopes = ARGV[3], ARGV[4], ARGV[5] == "1"
local stream = queue.keys[part]

queue.open(part)

if last == "+" then
  local newest = redis.call("XREVRANGE", stream, "+", "-", "COUNT", 1)[1]
  last = newest and newest[1] or "0-0"
end
local rows, bytes = {}, 0
while #rows < count and bytes < bounds.BYTES do
  local message = parked.first(stream, from, last)
  if not message then
    break
  end
  rows[#rows + 1] = {
    message.entry, message.id or "", tonumber(message.attempt) or 0, message.owner or "",
    message.reason or "", message.unreadable == "1" and 1 or 0,
    with_envelopes and message.envelope or "", #message.envelope,
  }
  from, bytes = "(" .. message.entry, bytes + #message.envelope
end
return { last, rows }
