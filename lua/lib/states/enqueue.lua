-- Makes a message delayed until `due`, or pending if that time has come.
local clock = require("lib.util.clock")
local delayed = require("lib.states.delayed")
local pending = require("lib.states.pending")

return function(message, due, front)
  if due > clock.ms then
    delayed.add(message, due, front)
  else
    pending.push({ message }, front)
  end
end
