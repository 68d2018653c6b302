-- Compares a queue's index with its messages, in one atomic step. It shares no code with qctl.
--
-- Every message must have its location in its id's record. The records are too many to read in one
-- step, so each run checks only one page of them for locations that have no message.
--
-- KEYS   pending, ids, claims, waiting, followers, failed, quarantine, batches
-- ARGV   1  the HSCAN cursor of that page
-- Reply  1  whether the index is complete (0|1). If not, nothing was checked
--        2  the cursor of the next page
--        3  a text for each problem
local pending, ids, claims, waiting, followers, failed, quarantine, batches = unpack(KEYS)
if redis.call("HGET", ids, "\0qctl:indexed") ~= "all" then
  return { 0, 0, {} }
end

local problems = {}
local location_by_id = {}
local unended_by_batch = {}

-- Checks one message. `expected` is the record's line for it, or only "p" for a pending message.
local function check_message(id, expected)
  local record = redis.call("HGET", ids, id) or ""
  local line = record:match("\n([^=][^\n]*)") or ""
  if location_by_id[id] then
    problems[#problems + 1] = id .. " is in two places"
  elseif line ~= expected and line:sub(1, 1) ~= expected then
    problems[#problems + 1] = id .. " is at " .. expected .. ", but its record is " .. record
  end
  location_by_id[id] = line
  local batch = record:match("^%S+ %d+ (#%d+)")
  if batch then
    unended_by_batch[batch] = (unended_by_batch[batch] or 0) + 1
  end
  return line
end

local function id_in(envelope)
  return cjson.decode(envelope:match('^{"pid":("[^"]*")'))
end

local function for_each_field(hash, visit)
  local flat = redis.call("HGETALL", hash)
  for i = 1, #flat, 2 do
    visit(flat[i], flat[i + 1])
  end
end

-- The list begins with the back of the queue, so the numbers must fall.
local envelopes = redis.call("LRANGE", pending, 0, -1)
local previous_number = math.huge
for _, envelope in ipairs(envelopes) do
  local number = tonumber(check_message(id_in(envelope), "p"):sub(2)) or previous_number - 1
  if number >= previous_number then
    problems[#problems + 1] = id_in(envelope) .. " is numbered out of order"
  end
  previous_number = number
end
local listed = tonumber(redis.call("HGET", ids, "\0qctl:listed")) or 0
if listed ~= #envelopes then
  problems[#problems + 1] = #envelopes .. " are pending, but the index counts " .. listed
end

for_each_field(claims, function(field, envelope)
  local receipt = field:match("^(.*):envelope$")
  if receipt then
    check_message(id_in(envelope), "c" .. receipt)
  end
end)
for_each_field(waiting, function(token, envelope)
  check_message(id_in(envelope), "d" .. token)
end)
for_each_field(followers, function(order_entry, envelope)
  check_message(id_in(envelope), "b" .. order_entry:match("^.*\t"))
end)
for letter, stream in pairs({ f = failed, q = quarantine }) do
  for _, entry in ipairs(redis.call("XRANGE", stream, "-", "+")) do
    for i = 1, #entry[2], 2 do
      if entry[2][i] == "envelope" then
        check_message(id_in(entry[2][i + 1]), letter .. entry[1])
      end
    end
  end
end

for tag, count in pairs(unended_by_batch) do
  local batch = cjson.decode(redis.call("HGET", batches, tag) or "{}")
  if not batch.state or batch.remaining + batch.failed + batch.quarantined ~= count then
    problems[#problems + 1] = count .. " messages are in the batch " .. cjson.encode(batch)
  end
end

local cursor, page = unpack(redis.call("HSCAN", ids, ARGV[1], "COUNT", 200))
for i = 1, #page, 2 do
  for line in page[i + 1]:gmatch("\n([^=][^\n]*)") do
    if line ~= location_by_id[page[i]] then
      problems[#problems + 1] = page[i] .. " is not at " .. line
    end
  end
end
return { 1, cursor, problems }
