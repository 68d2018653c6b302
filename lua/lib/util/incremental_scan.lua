-- Scans a hash or a sorted set a little at a time, over many runs of a script. The cursor is stored
-- in `meta`.
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

-- Calls `visit(field, value)` for about `count` fields of `queue.redis_keys[key_name]`, and fetches
-- about `step` fields per command. Returns whether this call has finished a pass that an earlier
-- call began.
return function(key_name, count, step, visit)
  local meta = queue.redis_keys.meta
  local cursor_field = key_name .. "_cursor"
  local stored_cursor = redis.call("HGET", meta, cursor_field) or "0"
  local cursor = #stored_cursor < 20 and stored_cursor:match("^%d+$") or "0"
  local is_sorted_set = key_name == "blocked" or key_name == "leases" or key_name == "delayed"
  local command = is_sorted_set and "ZSCAN" or "HSCAN"
  local bytes = 0
  for _ = 1, math.ceil(count / step) do
    local page = redis.call(command, queue.redis_keys[key_name], cursor, "COUNT", step)
    cursor = page[1]
    for i = 1, #page[2], 2 do
      bytes = bytes + #page[2][i + 1]
      visit(page[2][i], page[2][i + 1])
    end
    if cursor == "0" or bytes >= bounds.BYTES then
      break
    end
  end
  if cursor ~= stored_cursor then
    redis.call("HSET", meta, cursor_field, cursor)
  end
  return cursor == "0" and stored_cursor ~= "0"
end
