-- Writes the journal. One entry covers one event of a script, with all the messages concerned.
--
-- The journal is written in generations of about 2 MiB. When a generation is full, the generation
-- before it is dropped. That bounds both the entries and the bytes, and needs no stream command but
-- XADD. A journal that cannot be written does not stop the script; inspect/summary.lua reports the
-- problem.
local queue = require("lib.queue")

local GENERATION_BYTES = 2 * 1024 * 1024
local MIN_BYTES_PER_MESSAGE = 200 -- so that the byte limit also limits the count

-- Each message has an `id`, an `attempt` and an `owner`. If an `operator` is given, the entry names
-- the operator and leaves out the messages' owners.
return function(event, messages, reason, operator)
  -- The messages are stored as a JSON array of ids. A pair [attempt, owner] in that array applies
  -- to the ids after it.
  local items = {}
  local attempt = nil
  local owner = nil
  for i = 1, #messages do
    local message = messages[i]
    if i == 1 or message.attempt ~= attempt or message.owner ~= owner then
      attempt = message.attempt
      owner = message.owner
      items[#items + 1] = { attempt or 0, not operator and owner or "" }
    end
    items[#items + 1] = message.id or ""
  end
  local meta = queue.redis_keys.meta
  local items_json = #items > 0 and cjson.encode(items) or "[]"
  local fields = {
    "*", "event", event, "reason", reason, "owner", operator or "", "messages", items_json,
  }
  local bytes = math.max(MIN_BYTES_PER_MESSAGE * #messages,
    #items_json + #reason + #(operator or "") + 100)
  local generation_bytes = redis.pcall("HINCRBY", meta, "journal_bytes", bytes)
  if type(generation_bytes) == "number" and generation_bytes <= GENERATION_BYTES then
    redis.pcall("XADD", queue.redis_keys.journal, unpack(fields))
    return
  end
  -- The generation is full. This entry starts the next one, and trims all that came before the full
  -- one.
  local stored_start = redis.call("HGET", meta, "journal_generation") or ""
  local generation_start = stored_start:match("^%d+%-%d+$") or "0"
  local entry = redis.pcall("XADD", queue.redis_keys.journal, "MINID", generation_start,
    unpack(fields))
  if type(entry) == "string" then
    redis.call("HSET", meta, "journal_bytes", bytes, "journal_generation", entry,
      "journal_trimmed", generation_start)
  end
end
