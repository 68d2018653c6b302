-- Walks a hash or a sorted set a little at a time, over many runs. The cursor is in the meta hash.
local bounds = require("lib.util.bounds")
local queue = require("lib.queue")

-- Calls visit(field, value) for about `count` fields, fetched about `step` at a time. Returns
-- whether it has finished a walk that an earlier run began.
return function(part, count, step, visit)
  local meta, name = queue.keys.meta, part .. "_cursor"
  local stored = redis.call("HGET", meta, name) or "0"
  local cursor = #stored < 20 and stored:match("^%d+$") or "0"
  local is_sorted_set = part == "blocked" or part == "leases" or part == "delayed"
  local command, bytes = is_sorted_set and "ZSCAN" or "HSCAN", 0
  for _ = 1, math.ceil(count / step) do
    local page = redis.call(command, queue.keys[part], cursor, "COUNT", step)
    cursor = page[1]
    for i = 1, #page[2], 2 do
      bytes = bytes + #page[2][i + 1]
      visit(page[2][i], page[2][i + 1])
    end
    if cursor == "0" or bytes >= bounds.BYTES then
      break
    end
  end
  if cursor ~= stored then
    redis.call("HSET", meta, name, cursor)
  end
  return cursor == "0" and stored ~= "0"
end
