-- Starts the next message of each ordering key whose head (its first message) is being acked.
--
-- This does the same as `ordering.remove_entry`, for many claims at once. Every message with an
-- ordering key comes through here, so the code avoids Redis calls and new strings where it can.
-- lib/ordering/order_entries.lua describes what is stored.
local bounds = require("lib.util.bounds")
local pending = require("lib.states.pending")
local queue = require("lib.queue")

-- The first read fetches one successor. If a read was small, the next read fetches this many.
local GROUP_SIZE = 16

-- Finds the claims that are the head of an ordering key. Returns three parallel lists: each such
-- claim's position in `headers`, its order entry, and the next order entry ("" for none).
local function find_heads(headers)
  local KEY_SEPARATOR = "\31" -- as in lib/states/claims.lua
  local call, find, match = redis.call, string.find, string.match
  local tickets_key = queue.redis_keys.tickets
  local positions, head_entries, next_entries = {}, {}, {}
  local has_head = {} -- by ordering key
  local count = 0
  for position, header in ipairs(headers) do
    local separator = header and find(header, KEY_SEPARATOR, 1, true)
    local ordering_key, tab_and_id
    if separator then
      ordering_key, tab_and_id = match(header, "^([^\t]+)(\t.*)", separator + 1)
    end
    if ordering_key and not has_head[ordering_key] then
      local first_two = call("ZRANGE", tickets_key, "[" .. ordering_key .. "\t",
        "(" .. ordering_key .. "\n", "BYLEX", "LIMIT", "0", "2")
      -- The claim is the head if the first order entry ends with the claim's id.
      if first_two[1] and find(first_two[1], tab_and_id, -#tab_and_id, true) then
        has_head[ordering_key] = true
        count = count + 1
        positions[count] = position
        head_entries[count] = first_two[1]
        next_entries[count] = first_two[2] or ""
      end
    end
  end
  return positions, head_entries, next_entries
end

-- `headers` are those of the claims that are about to be acked. Starts their successors, and
-- deletes the claims' order entries. Returns:
--   1  how many of the headers were handled. The caller must ack only those. They are fewer than
--      all if the successors' envelopes reached the byte bound
--   2  the bytes of the successors that were started
return function(headers)
  local SMALL_GROUP_BYTES = 65536
  local redis_keys = queue.redis_keys
  local positions, head_entries, next_entries = find_heads(headers)
  local started_entries, started_messages = {}, {}
  local done_count = 0
  local group_size = 1
  local bytes = 0
  while done_count < #head_entries and bytes < bounds.BYTES do
    local group_end = math.min(done_count + group_size, #head_entries)
    local bytes_before = bytes
    local envelopes = redis.call("HMGET", redis_keys.followers,
      unpack(next_entries, done_count + 1, group_end))
    for i = done_count + 1, group_end do
      local entry = next_entries[i]
      local envelope_text = envelopes[i - done_count]
      -- The usual successor has no due time and no priority. All of those are pushed together.
      local id = envelope_text and entry:match("^[^\t]*\t[^\t]*\t0\t0\t(.*)")
      if id then
        local n = #started_entries + 1
        started_entries[n] = entry
        started_messages[n] = {
          part = "followers", handle = entry, id = id, envelope = envelope_text,
        }
        bytes = bytes + #envelope_text
      elseif entry ~= "" then
        local ordering = require("lib.ordering.ordering")
        bytes = bytes + ordering.start_successor(entry)
      end
    end
    done_count = group_end
    group_size = bytes - bytes_before < SMALL_GROUP_BYTES and GROUP_SIZE or 1
  end

  pending.push(started_messages)
  bounds.call_chunked("HDEL", redis_keys.followers, started_entries)
  if done_count < #head_entries then
    bounds.call_chunked("ZREM", redis_keys.tickets, { unpack(head_entries, 1, done_count) })
    return positions[done_count + 1] - 1, bytes
  end
  bounds.call_chunked("ZREM", redis_keys.tickets, head_entries)
  return #headers, bytes
end
