-- Deletes all Redis keys of a queue. A queue whose outbox has messages is never deleted.
--
-- Used by  `qctl delete`.
-- KEYS     The queue's Redis keys (see lib/queue.lua), then any other keys to delete with them.
-- ARGV     1     whether the queue may be deleted while it has messages (0|1)
--          2     whether to only count the messages (0|1)
--          3...  the tokens in `arrived` whose transfers the caller has found in no outbox
-- Reply    1  how many messages the queue had. If the delete was refused, this includes the outbox
--          2  whether the queue was deleted (0|1)
-- Cost     O(tokens), which the caller bounds. Redis frees large keys in the background.
-- Repeat   Safe.
local bounds = require("lib.util.bounds")
local count_messages = require("lib.states.count_messages")
local outbox = require("lib.transfer.outbox")
local queue = require("lib.queue")

local redis_keys = queue.redis_keys
local may_delete_messages = ARGV[1] ~= "0"
local only_counts = ARGV[2] == "1"
local finished_tokens = { unpack(ARGV, 3) }

queue.open("pending", "claims", "waiting", "failed", "quarantine")
queue.check_key_type(redis_keys.outbox, "hash")

local outbox_count = outbox.count()
local count = count_messages()
if only_counts then
  return { count, 0 }
elseif outbox_count > 0 or count > 0 and not may_delete_messages then
  return { count + outbox_count, 0 }
end
-- A transfer that was received here may still be in its sender's outbox. Its token must outlive the
-- delete, or the transfer would be received again. outbox/confirm_removed.lua removes the token
-- later.
local kept_tokens = {}
if redis.call("TYPE", redis_keys.arrived).ok == "zset" then
  bounds.call_chunked("ZREM", redis_keys.arrived, finished_tokens)
  kept_tokens = redis.call("ZRANGEBYSCORE", redis_keys.arrived, "+inf", "+inf")
end
for _, redis_key in ipairs(KEYS) do
  redis.call("UNLINK", redis_key)
end
for _, token in ipairs(kept_tokens) do
  redis.call("ZADD", redis_keys.arrived, "+inf", token)
end
return { count, 1 }
