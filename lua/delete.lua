-- Deletes all keys of a queue.
--
-- KEYS   the queue's, and any others to delete with them
-- ARGV   whether messages may go with it (0|1), whether only to count (0|1), and the tokens in
--        `arrived` that the caller has found in no outbox
-- Reply  how many messages it held, and whether it is deleted (0|1). One with an outbox never is
-- Cost   O(tokens), which the caller bounds: Redis frees large keys in the background
-- Repeat safe
local bounds = require("lib.util.bounds")
local count_messages = require("lib.states.count_messages")
local outbox = require("lib.transfer.outbox")
local queue = require("lib.queue")

local keys = queue.keys

queue.open("pending", "claims", "waiting", "failed", "quarantine")
queue.expect(keys.outbox, "hash")

local moving = outbox.count()
local count = count_messages()
if ARGV[2] == "1" then
  return { count, 0 }
elseif moving > 0 or count > 0 and ARGV[1] == "0" then
  return { count + moving, 0 }
end
-- While an outbox still has a batch that has arrived here, its token keeps it from coming again.
-- outbox/confirm_removed.lua removes that token in the end.
local open_tokens = {}
if redis.call("TYPE", keys.arrived).ok == "zset" then
  bounds.call("ZREM", keys.arrived, { unpack(ARGV, 3) })
  open_tokens = redis.call("ZRANGEBYSCORE", keys.arrived, "+inf", "+inf")
end
for _, key in ipairs(KEYS) do
  redis.call("UNLINK", key)
end
for _, token in ipairs(open_tokens) do
  redis.call("ZADD", keys.arrived, "+inf", token)
end
return { count, 1 }
