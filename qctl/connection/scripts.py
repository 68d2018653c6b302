"""Loads the Lua scripts, with the shared modules that they require written in."""

import os
import re
from functools import cache
from hashlib import sha1
from typing import NamedTuple

_REQUIRE = re.compile(r'require\("([\w.]+)"\)')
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


@cache
def load(name: str) -> Script:
    """The script `lua/NAME.lua`. Dots in the name are folders, as in Lua's own `require`."""
    modules: dict[str, str] = {}

    def inline(match: re.Match[str]) -> str:
        variable = match[1].replace(".", "_")
        if variable not in modules:
            body = _REQUIRE.sub(inline, read(match[1]))  # adds what it needs before itself
            modules[variable] = f"local {variable} = (function()\n{body}end)()\n"
        return variable

    main = _REQUIRE.sub(inline, read(name))
    source = ("".join(modules.values()) + main).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())
