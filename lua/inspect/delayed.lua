-- Reads a page of delayed messages, earliest due first. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   count, then the score and the token to start after
-- Reply  a list of token, score and envelope ("" if it is gone); empty at the end
-- Cost   O(count), bounded
local bounds = require("lib.bounds")
local queue = require("lib.queue")
local ranks = require("lib.ranks")

local count, score, token = math.min(tonumber(ARGV[1]), bounds.COUNT), ARGV[2], ARGV[3]

queue.open("delayed", "waiting")

local page, rows, bytes = ranks.after(queue.keys.delayed, score, token, count), {}, 0
for i = 1, #page, 2 do
  local text = redis.call("HGET", queue.keys.waiting, page[i]) or ""
  rows[#rows + 1], bytes = { page[i], page[i + 1], text }, bytes + #text
  if bytes >= bounds.BYTES then
    break
  end
end
return rows
