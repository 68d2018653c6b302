-- Deletes all keys of a queue.
--
-- KEYS   the queue's, and any others to delete with them
-- ARGV   whether messages may go with it (0|1)
-- Reply  how many messages it held, and whether it is deleted (0|1). One with an outbox never is
-- Cost   O(1): Redis frees large keys in the background
-- Repeat safe
local count_messages = require("lib.count_messages")
local outbox = require("lib.outbox")
local queue = require("lib.queue")

local keys = queue.keys

queue.open("pending", "claims", "waiting", "failed", "quarantine")
queue.expect(keys.outbox, "hash")

local moving = outbox.count()
local count = count_messages()
if moving > 0 or count > 0 and ARGV[1] == "0" then
  return { count + moving, 0 }
end
-- While an outbox still has a batch that has arrived here, its token keeps it from coming again.
local has_tokens = redis.pcall("ZCOUNT", keys.arrived, "+inf", "+inf")
for _, key in ipairs(KEYS) do
  if key ~= keys.arrived or type(has_tokens) ~= "number" or has_tokens == 0 then
    redis.call("UNLINK", key)
  end
end
return { count, 1 }
