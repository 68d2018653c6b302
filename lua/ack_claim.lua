-- Acks one message and claims the next, which saves a worker a round trip a message.
-- It leaves a last attempt for claim.lua.
--
-- KEYS   the queue's
-- ARGV   receipt, lease in ms, owner, nonce
-- Reply  the ack's status, then the reply of claim.lua
-- Cost   as ack.lua and claim.lua
-- Repeat safe for the ack; claims another message
local policy = require("lib.policy")
local queue = require("lib.queue")
local settle = require("lib.settle")
local take = require("lib.take")

local receipt, lease, owner, nonce = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

queue.open("pending", "claims", "leases", "settled", "delayed")
local settings = policy.read()

queue.run_even_if_full()
local taken = take(settings, 1, lease, owner, nonce, true) -- first, since it may still refuse
return { settle.ack({ receipt })[1], taken }
