"""Loads the Lua scripts, and bundles into each script the modules that it requires."""

import os
import re
from functools import cache
from hashlib import sha1
from typing import NamedTuple

_REQUIRE = re.compile(r'require\("([\w.]+)"\)')
_FUNCTION = re.compile(r"^function (\w+)\.(\w+)", re.MULTILINE)
# The start of every script that requires a module. `load` explains it.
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
# In a wheel, the folder lua/ is inside the package. In a checkout, it is beside the package.
_ROOT = os.path.join(_PACKAGE, "lua")
if not os.path.isdir(_ROOT):
    _ROOT = os.path.join(os.path.dirname(_PACKAGE), "lua")


class Script(NamedTuple):
    source: bytes
    sha: bytes


def read(name: str) -> str:
    """Return the text of one Lua file, without the modules that it requires."""
    with open(os.path.join(_ROOT, *name.split(".")) + ".lua", encoding="utf-8") as file:
        return file.read()


def _presize_table(source: str) -> str:
    """List a module's functions in its table constructor, as in `local queue = {open=nil,...}`.

    Lua then allocates the table once, and does not have to grow it for each function.
    """
    functions: list[tuple[str, str]] = _FUNCTION.findall(source)
    if not functions:
        return source
    table_name, _ = functions[0]
    constructor = f"\nlocal {table_name} = {{"
    fields = "".join(f"{function_name}=nil," for _, function_name in functions)
    return source.replace(constructor, constructor + fields, 1)


@cache
def load(name: str) -> Script:
    """Return the script `lua/NAME.lua`. Dots in the name are folders, as in Lua's own `require`.

    Redis has no `require`. So each module gets a number, and its text becomes one branch of the Lua
    function `set_up`. As in Lua, a module is set up when it is first required, and at most once in
    a run. A separate function for each module would cost an allocation in every run, even for
    modules that the run does not use.
    """
    modules: list[str] = []  # a module's number is its position here, counted from 1

    def replace_requires(source: str) -> str:
        return _REQUIRE.sub(lambda match: expression_for(match[1]), source)

    def expression_for(module: str) -> str:
        if module not in modules:
            modules.append(module)
        number = modules.index(module) + 1
        return f"(loaded[{number}] or require({number}))"

    script = replace_requires(read(name))
    branches = []
    for number, module in enumerate(modules, 1):  # the list grows as modules require other modules
        body = replace_requires(_presize_table(read(module)))
        branches.append(f"if number == {number} then\n{body}end\n")
    if modules:
        script = _LOADER.format(slots="false," * len(modules), branches="".join(branches)) + script
    source = script.encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())
