-- The checks that come before a write to the Redis keys of another queue system.
local guard = {}

-- Ends the script with an error for the user. Servers wrap a script's error in text of their own,
-- so the markers show the client where the message is.
function guard.refuse(cause, hint)
  error("[qctl]" .. cause .. ". Nothing was changed. " .. hint .. "[/qctl]", 0)
end

-- Refuses if any of the given Redis keys exists with another type.
function guard.check_types(expected_type, ...)
  for _, key in ipairs({ ... }) do
    local actual_type = redis.call("TYPE", key).ok
    if actual_type ~= expected_type and actual_type ~= "none" then
      guard.refuse(
        "key " .. key .. " has the wrong type: a " .. actual_type .. ", not a " .. expected_type,
        "Rename or delete that key.")
    end
  end
end

-- Runs removal commands that remove nothing, each given as a list. This has two purposes. A user
-- who may not run one of the commands is refused here, rather than midway with a job in two places.
-- And a server at maxmemory, which checks only a script's first write, then runs the rest.
function guard.run_no_ops(...)
  for _, command in ipairs({ ... }) do
    redis.call(unpack(command))
  end
end

-- A member or field that never exists, for `run_no_ops`.
guard.NOTHING = "\0qctl: nothing"

return guard
