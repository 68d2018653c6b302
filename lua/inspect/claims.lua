-- Reads a page of claims, earliest deadline first. Changes nothing.
--
-- KEYS   the queue's
-- ARGV   count, the score and the receipt to start after, whether to read envelopes (0|1)
-- Reply  a list of receipt, score, id, attempt, owner, envelope and its size; empty at the end
-- Cost   O(count), bounded
local bounds = require("lib.bounds")
local claims = require("lib.claims")
local queue = require("lib.queue")
local ranks = require("lib.ranks")

local keys = queue.keys
local count, score, after = math.min(tonumber(ARGV[1]), bounds.COUNT), ARGV[2], ARGV[3]
local with_envelopes = ARGV[4] == "1"

queue.open("claims", "leases")

local page, rows, bytes = ranks.after(keys.leases, score, after, count), {}, 0
for i = 1, #page, 2 do
  local receipt = page[i]
  local claim = claims.parse(redis.call("HGET", keys.claims, receipt))
    or { id = "", attempt = 0, owner = "" }
  local text = with_envelopes and claims.envelope(receipt) or ""
  local size = redis.call("HSTRLEN", keys.claims, receipt .. claims.ENVELOPE)
  rows[#rows + 1] = { receipt, page[i + 1], claim.id, claim.attempt, claim.owner, text, size }
  bytes = bytes + #text
  if bytes >= bounds.BYTES then
    break
  end
end
return rows
