-- The part of a publish that only tracked messages and messages with an ordering key need. It turns
-- those features on, and gives the new messages their outcome records and order entries.
local features = require("lib.settings.features")
local ordering = require("lib.ordering.ordering")
local outcomes = require("lib.history.outcomes")
local queue = require("lib.queue")

-- `options` are as in lib/produce/publish.lua. Returns the messages that the caller still has to
-- make pending or delayed. The others were stored as successors.
return function(messages, options)
  local new_features = { options.track and not queue.uses_tracking and "track" or nil }
  new_features[#new_features + 1] = options.has_keys and not queue.uses_ordering and "order" or nil
  for _, feature in ipairs(new_features) do
    features.check(queue, feature) -- may refuse, so it comes before the first write
  end
  queue.refuse_if_full()
  for _, feature in ipairs(new_features) do
    features.enable(queue, feature)
  end

  local is_tracked = queue.uses_tracking and (options.track or outcomes.settings())
  local runnable = {}
  for _, message in ipairs(messages) do
    if not (options.has_keys and ordering.join_key(message, options.due, options.priority)) then
      runnable[#runnable + 1] = message
    end
    if queue.uses_tracking then
      outcomes.open(message.id, is_tracked)
    end
  end
  return runnable
end
