-- Deletes messages that the caller has just read, if they are still in that state.
--
-- KEYS   the queue's
-- ARGV   the part ("pending", "delayed", "claimed", "failed", "quarantine" or "ids"); for pending,
--        the depths at which the first and the last of them were read; then for
--        each message its handle (envelope, token, receipt or entry) and the id to forget ("" for
--        none)
-- Reply  1 (deleted) or 0 (gone) for each, and how many ids were forgotten. Pending messages are
--        found by the last or else the first of them: without both, all count as gone
-- Cost   O(page), which the caller bounds, and for pending the walks to them from the nearer end
-- Repeat safe
local bounds = require("lib.bounds")
local claims = require("lib.claims")
local delayed = require("lib.delayed")
local lists = require("lib.lists")
local queue = require("lib.queue")

local keys = queue.keys
local part, first, last = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

queue.open("pending", "ids", "claims", "leases", "delayed", "waiting", "failed", "quarantine")

-- Others can only have brought them closer together.
local function finder()
  local bytes = bounds.BYTES
  for i = 4, #ARGV, 2 do
    bytes = bytes + #ARGV[i]
  end
  local depth, step = lists.locate(keys.pending, ARGV[#ARGV - 1], last), -1
  if not depth then
    depth, step = first < last and lists.locate(keys.pending, ARGV[4], first), 1
  end
  local entries = depth and lists.read(keys.pending, depth, last - first + 1, step, bytes)
  return lists.finder(entries or {}, depth, step)
end

local find, depths = part == "pending" and finder(), {}

local function delete(handle)
  if part == "pending" then
    local found = find(handle)
    depths[#depths + 1] = found
    return found ~= nil
  elseif part == "delayed" then
    local held = redis.call("HEXISTS", keys.waiting, handle) == 1
    delayed.remove({ handle })
    return held
  elseif part == "claimed" then
    local held = redis.call("HEXISTS", keys.claims, handle .. claims.ENVELOPE) == 1
    claims.remove({ handle })
    return held
  end
  return part == "ids" or redis.call("XDEL", keys[part], handle) == 1
end

queue.run_even_if_full()
local results, deleted, forgotten = {}, 0, 0
for i = 4, #ARGV, 2 do
  local gone = delete(ARGV[i])
  results[#results + 1] = gone and 1 or 0
  deleted = deleted + results[#results]
  if gone and ARGV[i + 1] ~= "" then
    forgotten = forgotten + redis.call("HDEL", keys.ids, ARGV[i + 1])
  end
end
lists.remove(keys.pending, depths)
queue.count("purged", part == "ids" and 0 or deleted)
return { results, forgotten }
