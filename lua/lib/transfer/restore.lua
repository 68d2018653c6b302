-- Restores the parts of an export that are no messages. Each function gets a flat list of values
-- and the name under which the import's progress is kept, and returns how many it has added.
local features = require("lib.settings.features")
local id_retention = require("lib.index.id_retention")
local index = require("lib.index.index")
local outbox = require("lib.transfer.outbox")
local policy = require("lib.settings.policy")
local queue = require("lib.queue")

local keys = queue.keys
local restore = {}

-- Triples of id, head and ending ("" for none). The queue's own records stay, unless expired.
function restore.ids(values)
  local retention, added = policy.read().id_retention, 0
  queue.refuse_if_full()
  queue.stamp()
  for i = 1, #values, 3 do
    local id, head, ending = unpack(values, i, i + 2)
    local own = redis.call("HGET", keys.ids, id)
    if own and not id_retention.head(own) then -- that of a message which was just imported
      index.set_head(id, own, head)
      added = added + 1
    elseif not own or not id_retention.has_place(own) and id_retention.is_expired(own, retention) then
      redis.call("HSET", keys.ids, id, ending == "" and head or head .. "\n=" .. ending)
      added = added + 1
    end
  end
  return added
end

-- Pairs of field and value. The queue's own settings stay.
function restore.policy(values)
  local added = 0
  policy.read() -- it may refuse
  for i = 1, #values, 2 do
    local feature = features.needed_by(values[i], values[i + 1])
    if feature and not redis.call("HGET", keys.meta, values[i]) then
      features.enable(queue, feature)
    end
  end
  for i = 1, #values, 2 do
    added = added + redis.call("HSETNX", keys.meta, values[i], values[i + 1])
  end
  queue.stamp()
  return added
end

-- A batch's token, its queue, the durability of its delivery and the batch. It keeps its token, so
-- a queue that has had the batch takes nothing in. Returns how many messages it has added.
function restore.outbox(values, progress)
  local token, to, durability, packed = unpack(values)
  queue.expect(keys.outbox, "hash")
  queue.expect(keys.routes, "zset")
  local is_whole, batch = pcall(cmsgpack.unpack, packed)
  local count = is_whole and type(batch) == "table"
    and (type(batch.flat) == "table" and #batch.flat / 3
      or type(batch.messages) == "table" and #batch.messages)
  if not count then
    queue.refuse("a batch of the file's outbox is damaged. That batch was not imported.")
  end
  -- The batches come in the order of their tokens.
  local reached = redis.call("HGET", keys.meta, progress .. ":outbox") or ""
  if token <= reached or redis.call("HGET", keys.outbox, token) then
    return 0
  end
  outbox.store(token, packed, count, durability, to)
  redis.call("HSET", keys.meta, progress .. ":outbox", token)
  return count
end

-- Pairs of a token that had arrived and its time.
function restore.arrived(values)
  local added = 0
  queue.expect(keys.arrived, "zset")
  for i = 1, #values, 2 do
    added = added + redis.call("ZADD", keys.arrived, "NX", values[i + 1], values[i])
  end
  return added
end

return restore
