-- Makes a message delayed until `due` (in ms), or pending if that time has come.
local clock = require("lib.util.clock")
local delayed = require("lib.states.delayed")
local pending = require("lib.states.pending")

return function(message, due, to_front)
  if due > clock.ms then
    delayed.add(message, due, to_front)
  else
    pending.push({ message }, to_front)
  end
end
