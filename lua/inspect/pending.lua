-- Reads a page of pending envelopes, from the front. Changes nothing.
--
-- With an id it returns only that id's, and reads from the back: there, claims and publishes
-- between two pages cannot move a message past the search.
--
-- KEYS   the queue's
-- ARGV   count, entries to pass over, id ("" for all)
-- Reply  entries read, the list's length, a flat list of depth from the front and envelope
-- Cost   O(count), bounded, after the walk to the first entry
local bounds = require("lib.bounds")
local envelope = require("lib.envelope")
local lists = require("lib.lists")
local queue = require("lib.queue")

local count, skip, id = math.min(tonumber(ARGV[1]), bounds.COUNT), tonumber(ARGV[2]), ARGV[3]

queue.open("pending")

local length = redis.call("LLEN", queue.keys.pending)
local entries, found = lists.read(queue.keys.pending, skip, count, id ~= ""), {}
for i, text in ipairs(entries) do
  if id == "" or envelope.read(text) == id then
    found[#found + 1] = id == "" and skip + i - 1 or length - skip - i
    found[#found + 1] = text
  end
end
return { #entries, length, found }
