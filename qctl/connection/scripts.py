"""Loads the Lua scripts, with the shared modules that they require written in."""

import os
import re
from functools import cache
from hashlib import sha1
from typing import NamedTuple

_REQUIRE = re.compile(r'require\("([\w.]+)"\)')
_FUNCTION = re.compile(r"^function (\w+)\.(\w+)", re.MULTILINE)
_LOADER = """\
local loaded, require = {{{slots}}}, nil
local function set_up(number)
{branches}end
require = function(number)
  loaded[number] = set_up(number)
  return loaded[number]
end
"""
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# A wheel carries the Lua inside the package. A checkout has it beside the package.
_ROOT = os.path.join(_PACKAGE, "lua")
if not os.path.isdir(_ROOT):
    _ROOT = os.path.join(os.path.dirname(_PACKAGE), "lua")


class Script(NamedTuple):
    source: bytes
    sha: bytes


def read(name: str) -> str:
    with open(os.path.join(_ROOT, *name.split(".")) + ".lua", encoding="utf-8") as file:
        return file.read()


def _with_room(module: str) -> str:
    """Name a module's functions where its table is made, which then does not have to grow."""
    functions: list[tuple[str, str]] = _FUNCTION.findall(module)
    if not functions:
        return module
    start = f"\nlocal {functions[0][0]} = {{"
    return module.replace(start, start + "".join(f"{name}=nil," for _, name in functions), 1)


@cache
def load(name: str) -> Script:
    """The script `lua/NAME.lua`. Dots in the name are folders, as in Lua's own `require`.

    Redis has no `require`, so the script gets each module's text once, as a branch of the function
    `set_up`. As in Lua, a module is set up when it is first required, and at most once in a run.
    A function for each module would cost every run an allocation, also for unused modules.
    """
    modules: list[str] = []

    def link(text: str) -> str:
        return _REQUIRE.sub(lambda match: reference(match[1]), text)

    def reference(module: str) -> str:
        if module not in modules:
            modules.append(module)
        number = modules.index(module) + 1
        return f"(loaded[{number}] or require({number}))"

    main, branches = link(read(name)), []
    for number, module in enumerate(modules, 1):  # linking a module adds the modules that it needs
        branches.append(f"if number == {number} then\n{link(_with_room(read(module)))}end\n")
    loader = _LOADER.format(slots="false," * len(modules), branches="".join(branches))
    source = ((loader if modules else "") + main).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())
