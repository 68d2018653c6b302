-- Lets go of batches that have arrived in their queue.
--
-- KEYS   the queue's
-- ARGV   that queue, whether any of them was handed on (0|1), their tokens
-- Reply  `outbox_vanished`, for the caller to resolve, or nil
-- Cost   O(batches), which the caller bounds
-- Repeat safe
local outbox = require("lib.transfer.outbox")
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")

local MOST_NEXT_QUEUES = 20

local keys, stats = queue.keys, KEYS[queue.STATS]
local next_queue, was_handed_on = ARGV[1], ARGV[2] == "1"

queue.open()
queue.expect(keys.outbox, "hash")
queue.expect(keys.routes, "zset")

for _, token in ipairs({ unpack(ARGV, 3) }) do
  local packed = queue.tracks and redis.call("HGET", keys.outbox, token .. outbox.MESSAGES)
  outbox.remove(token, next_queue)
  for _, message in ipairs(packed and cmsgpack.unpack(packed).messages or {}) do
    outcomes.close(message.id, "moving", "moved")
  end
end

-- `next_queues` names the latest queues that were handed on to, each with a tab before it.
local known = was_handed_on and queue.is_stamped
  and (redis.pcall("HGET", stats, "next_queues") or "")
if type(known) == "string" and not (known .. "\t"):find("\t" .. next_queue .. "\t", 1, true) then
  local _, count = known:gsub("\t", "")
  known = count < MOST_NEXT_QUEUES and known or known:gsub("^\t[^\t]*", "")
  redis.pcall("HSET", stats, "next_queues", known .. "\t" .. next_queue)
end
return redis.call("HGET", keys.meta, "outbox_vanished")
