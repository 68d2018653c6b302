-- Id records: "FINGERPRINT PUBLISHED_MS". Their age is judged by the retention in force now, so
-- setting one also frees the records that came before it.
local bounds = require("lib.bounds")
local clock = require("lib.clock")
local queue = require("lib.queue")

local ids = {}

-- The fingerprint of a record that still counts, or nil.
function ids.fingerprint(record, retention)
  local fingerprint, published = record:match("^(%S+) (%d+)$")
  if not fingerprint then
    return record -- matches no content: a corrupt record conflicts, rather than enqueue twice
  end
  if retention == 0 or published + retention > clock.ms then
    return fingerprint
  end
end

-- Returns whether another call is likely to find more.
function ids.prune(retention, count)
  if retention == 0 then
    return false
  end
  local scan = require("lib.scan")
  local expired = {}
  local has_wrapped = scan("ids", count, count, function(id, record)
    if not ids.fingerprint(record, retention) then
      expired[#expired + 1] = id
    end
  end)
  bounds.call("HDEL", queue.keys.ids, expired)
  return #expired > 0 or has_wrapped
end

return ids
