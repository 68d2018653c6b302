-- Gives new messages their outcome records and their tickets, and raises the queue's format if they
-- are the first to need them. Returns the envelopes of those that do not wait behind their key.
local order = require("lib.order")
local outcomes = require("lib.outcomes")
local queue = require("lib.queue")
local upgrade = require("lib.upgrade")

return function(ids, envelopes, terms)
  local track, has_keys = terms.track, terms.has_keys
  local needed = { track and not queue.tracks and "track" or nil }
  needed[#needed + 1] = has_keys and not queue.orders and "order" or nil
  for _, feature in ipairs(needed) do
    upgrade.check(feature)
  end
  redis.call("HSETNX", queue.keys.meta, "version", "1") -- a full server refuses this
  for _, feature in ipairs(needed) do
    upgrade.run(feature)
  end

  local is_tracked, heads = queue.tracks and (track or outcomes.settings()), {}
  for i, id in ipairs(ids) do
    if not (has_keys and order.join(envelopes[i], id, terms.due, terms.priority)) then
      heads[#heads + 1] = envelopes[i]
    end
    if queue.tracks then
      outcomes.begin(id, is_tracked)
    end
  end
  return heads
end
