-- Shared: the checks that come before a write to another system's keys.
local guard = {}

-- Servers wrap script errors in text of their own, hence the markers.
function guard.refuse(cause, hint)
  error("[qctl]" .. cause .. ". Nothing was changed. " .. hint .. "[/qctl]", 0)
end

function guard.expect(kind, ...)
  for _, key in ipairs({ ... }) do
    local actual = redis.call("TYPE", key).ok
    if actual ~= kind and actual ~= "none" then
      guard.refuse("key " .. key .. " has the wrong type: a " .. actual .. ", not a " .. kind,
        "Rename or delete that key.")
    end
  end
end

-- Runs commands that remove nothing. A user without the right to one is refused here, and not with
-- a job in two places. And a full server, which judges only a script's first write, runs the rest.
function guard.rehearse(...)
  for _, command in ipairs({ ... }) do
    redis.call(unpack(command))
  end
end

guard.NOTHING = "\0qctl: nothing"

return guard
