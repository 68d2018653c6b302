-- The journal: one entry for each event of a script, with all the messages that it concerns.
--
-- It is written in generations. When one is full, the one before it is dropped, which bounds both
-- the count and the bytes with no command but XADD. A journal that cannot be written stops no
-- message; the summary reports it.
local queue = require("lib.queue")

local GENERATION_BYTES = 2 * 1024 * 1024
local LEAST_BYTES = 200 -- that a message counts for

-- Without an `owner`, each message's own is kept. The ids are packed as a JSON array, in which a
-- pair of attempt and owner holds for those that follow it.
return function(event, messages, reason, owner)
  local flat, attempt, holder = {}, nil, nil
  for i = 1, #messages do
    local message = messages[i]
    if i == 1 or message.attempt ~= attempt or message.owner ~= holder then
      attempt, holder = message.attempt, message.owner
      flat[#flat + 1] = { attempt or 0, not owner and holder or "" }
    end
    flat[#flat + 1] = message.id or ""
  end
  local meta, packed = queue.keys.meta, #flat > 0 and cjson.encode(flat) or "[]"
  local fields = { "*", "event", event, "reason", reason, "owner", owner or "", "messages", packed }
  local bytes = math.max(LEAST_BYTES * #messages, #packed + #reason + #(owner or "") + 100)
  local total = redis.pcall("HINCRBY", meta, "journal_bytes", bytes)
  if type(total) == "number" and total <= GENERATION_BYTES then
    redis.pcall("XADD", queue.keys.journal, unpack(fields))
    return
  end
  local first = (redis.call("HGET", meta, "journal_generation") or ""):match("^%d+%-%d+$") or "0"
  local entry = redis.pcall("XADD", queue.keys.journal, "MINID", first, unpack(fields))
  if type(entry) == "string" then
    redis.call("HSET", meta, "journal_bytes", bytes, "journal_generation", entry,
      "journal_trimmed", first)
  end
end
