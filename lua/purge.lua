-- Deletes messages that the caller has just read, if they are still where it read them.
--
-- KEYS   the queue's
-- ARGV   the part ("pending", "delayed", "claimed", "failed", "quarantine" or "ids"); for pending,
--        the depth and the length of the stretch that was read (0 to look anywhere); then for each
--        message its handle (envelope, token, receipt or entry) and the id to forget ("" for none)
-- Reply  1 (deleted) or 0 (gone) for each, and how many ids were forgotten
-- Cost   O(page), which the caller bounds, and for pending one pass to the stretch
-- Repeat safe
local claims = require("lib.claims")
local delayed = require("lib.delayed")
local lists = require("lib.lists")
local queue = require("lib.queue")

local keys = queue.keys
local part, depth, length = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

queue.open("pending", "ids", "claims", "leases", "delayed", "waiting", "failed", "quarantine")

local find = part == "pending" and lists.finder(lists.read(keys.pending, depth, length), depth)
local depths = {}

local function delete(handle)
  if part == "pending" and length == 0 then
    return redis.call("LREM", keys.pending, -1, handle) == 1
  elseif part == "pending" then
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
