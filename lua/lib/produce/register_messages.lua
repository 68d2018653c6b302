-- Gives new messages their outcome records and their tickets. Returns the messages that do not wait
-- behind their key.
local features = require("lib.settings.features")
local ordering = require("lib.ordering.ordering")
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")

return function(messages, terms)
  local needed = { terms.track and not queue.tracks and "track" or nil }
  needed[#needed + 1] = terms.has_keys and not queue.orders and "order" or nil
  for _, feature in ipairs(needed) do
    features.use(queue, feature) -- it may refuse
  end
  queue.refuse_if_full()
  for _, feature in ipairs(needed) do
    features.enable(queue, feature)
  end

  local is_tracked, heads = queue.tracks and (terms.track or outcomes.settings()), {}
  for _, message in ipairs(messages) do
    if not (terms.has_keys and ordering.join(message, terms.due, terms.priority)) then
      heads[#heads + 1] = message
    end
    if queue.tracks then
      outcomes.begin(message.id, is_tracked)
    end
  end
  return heads
end
