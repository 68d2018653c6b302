-- The least that a dispatch can do in qctl's stored format: it acks the given receipts, and claims
-- the next messages. It has none of qctl's checks, features or bounds, and is fit only for timing.
--
-- KEYS   pending, meta, ids, claims, leases, settled
-- ARGV   1     how many messages to claim
--        2...  the receipts to ack
-- Reply  A flat list with the receipt and the envelope of each claim.
local pending, meta, ids, claims, leases, settled = unpack(KEYS)
local time = redis.call("TIME")
local micros = time[1] .. ("00000" .. time[2]):sub(-6)
local now = micros:sub(1, -4)

-- Replaces the last line of each id's index record.
local function move_records(message_ids, line_start, handles)
  local fields = {}
  for i, record in ipairs(redis.call("HMGET", ids, unpack(message_ids))) do
    fields[2 * i - 1] = message_ids[i]
    fields[2 * i] = record:sub(1, (record:find("\n", 1, true))) .. line_start .. (handles[i] or "")
  end
  redis.call("HSET", ids, unpack(fields))
end

if #ARGV > 1 then
  local acked_ids, fields, settlements = {}, {}, {}
  local headers = redis.call("HMGET", claims, unpack(ARGV, 2))
  local id_position = headers[1]:match(".*\t()")
  for i, header in ipairs(headers) do
    local receipt = ARGV[i + 1]
    acked_ids[i] = header:sub(id_position)
    fields[2 * i - 1], fields[2 * i] = receipt, receipt .. ":envelope"
    settlements[2 * i - 1], settlements[2 * i] = now, receipt .. ":ack"
  end
  move_records(acked_ids, "=done", {})
  redis.call("HDEL", claims, unpack(fields))
  redis.call("ZREM", leases, unpack(ARGV, 2))
  redis.call("ZADD", settled, unpack(settlements))
  redis.call("HINCRBY", meta, "acked", #headers)
end

local envelopes = redis.call("RPOP", pending, ARGV[1])
local reply = {}
if envelopes then
  local deadline = string.format("%.0f", now + 30000)
  local claimed_ids, receipts, fields, lease_entries = {}, {}, {}, {}
  for i, envelope in ipairs(envelopes) do
    local id = envelope:match('^{"pid":"([^"]+)"')
    local receipt = micros .. string.format("-00000000-%03d", i)
    claimed_ids[i], receipts[i] = id, receipt
    fields[4 * i - 3], fields[4 * i - 2] = receipt, deadline .. "\t30000\t1\thost:1234\t" .. id
    fields[4 * i - 1], fields[4 * i] = receipt .. ":envelope", envelope
    local reversed = 2 * (#envelopes - i) -- as in lua/lib/consume/claim_messages.lua
    lease_entries[reversed + 1], lease_entries[reversed + 2] = deadline, receipt
    reply[2 * i - 1], reply[2 * i] = receipt, envelope
  end
  redis.call("HSET", claims, unpack(fields))
  redis.call("ZADD", leases, unpack(lease_entries))
  move_records(claimed_ids, "c", receipts)
  redis.call("HINCRBY", meta, "claimed", #envelopes)
end
return reply
