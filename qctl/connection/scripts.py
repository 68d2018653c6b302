"""Loads the Lua scripts, with the shared modules that they require written in."""

import os
import re
from functools import cache
from hashlib import sha1
from typing import NamedTuple

_REQUIRE = re.compile(r'^( *)((?:local )?\w+) = require\("([\w.]+)"\)$', re.MULTILINE)
_RETURN = re.compile(r"^return ", re.MULTILINE)
_FUNCTION = re.compile(r"^function (\w+)\.(\w+)", re.MULTILINE)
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

    Redis sets up a script's modules anew in every run. So one that is seldom needed can be required
    inside a block, and is then written in there. Such a module must keep no state.
    """
    at_top: dict[str, str] = {}

    def inline(text: str, is_in_block: bool) -> str:
        def replace(match: re.Match[str]) -> str:
            indent, target, module = match.groups()
            variable, block = module.replace(".", "_"), ""
            if variable not in at_top:
                in_place = is_in_block or bool(indent)
                body = inline(_RETURN.sub(f"{variable} = ", _with_room(read(module))), in_place)
                block = f"local {variable}\ndo\n{body}end\n"
                if not in_place:
                    at_top[variable], block = block, ""
            return f"{block}{target} = {variable}"

        return _REQUIRE.sub(replace, text)

    main = inline(read(name), False)
    source = ("".join(at_top.values()) + main).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())
