-- Copies the member "traceparent" from an envelope to the messages that its claim hands on.
local traceparent = {}

local VALUE_LENGTH = 55
local SEARCH_BYTES = 8192

-- Returns the member's text with the comma after it, or nil. Only a member before the payload
-- counts, because the payload may have a member of the same name.
function traceparent.read(envelope_text)
  local is_short = #envelope_text <= SEARCH_BYTES -- and so needs no copy
  local beginning = is_short and envelope_text or envelope_text:sub(1, SEARCH_BYTES)
  local position = beginning:find('"traceparent":"', 1, true)
  if position and position < (beginning:find('"payload"%s*:') or 0) then
    local member, value = beginning:match('^("traceparent":"([%x-]+)",)', position)
    return member and #value == VALUE_LENGTH and member or nil
  end
end

-- Adds the member to a new message's JSON members. An ordering key has to stay first.
function traceparent.insert(members, member)
  local position = members:sub(1, 12) == '"order_key":' and members:match('^.-",()"[ep]', 14) or 1
  return members:sub(1, position - 1) .. member .. members:sub(position)
end

return traceparent
