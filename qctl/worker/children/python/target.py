"""Describes a handler and its hook, so that a new Python process can import them."""

import os
import pickle
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from qctl.errors import InvalidInput

# A function, or its name in the form "package.module:function".
FunctionOrName = Callable[..., Any] | str

# True while a child imports the application. A worker that ran then would start children for ever.
is_importing = False

_is_import_name = re.compile(r"[\w.-]+:[^\W\d]\w*(?:\.[^\W\d]\w*)*").fullmatch


class Reference(NamedTuple):
    """A function's import name, and its pickle if the function was given as an object."""

    name: str
    pickled: bytes = b""


class Target(NamedTuple):
    handler: Reference
    setup: Reference | None
    module_path: list[str]  # `sys.path`
    arguments: list[str]  # `sys.argv`
    # If a function is defined in the main module: how `multiprocessing.spawn.prepare` imports it.
    main_module: dict[str, str]
    source_file: str  # the handler's file, if the worker knows it

    @property
    def name(self) -> str:
        return self.handler.name


def describe(handler: FunctionOrName, setup: FunctionOrName | None) -> Target:
    """Raises `InvalidInput` for a function that no other process could import."""
    handler_reference = _reference("handler", handler)
    setup_reference = None if setup is None else _reference("setup hook", setup)
    references = list(filter(None, (handler_reference, setup_reference)))
    module_path = [os.path.abspath(folder) for folder in sys.path]
    if any(not reference.pickled for reference in references):
        module_path.insert(0, os.getcwd())
    needs_main = any(b"__main__" in each.pickled for each in references)
    main_module = _describe_main_module() if needs_main else {}
    module = sys.modules.get(getattr(handler, "__module__", ""))
    source_file = getattr(module, "__file__", None) or sys.executable
    return Target(
        handler_reference, setup_reference, module_path, sys.argv, main_module, source_file
    )


def _reference(what: str, function: FunctionOrName) -> Reference:
    if isinstance(function, str):
        _check_name(what, function)
        return Reference(function)
    if not callable(function):
        raise InvalidInput(f"the {what} must be a function or its name")
    try:
        pickled = pickle.dumps(function)
    except Exception as error:  # pickling can raise any error
        raise InvalidInput(
            f"the {what} cannot be passed to another process: {error}",
            "Define it at the top level of a module. A lambda or a nested function will not do.",
        ) from None
    name = getattr(function, "__qualname__", type(function).__name__)
    return Reference(f"{function.__module__}:{name}", pickled)


def _check_name(what: str, name: str) -> None:
    module, colon, function = name.partition(":")
    if _is_import_name(name) and not module.endswith(".py") and not module.startswith("."):
        return
    if not colon and not name.endswith(".py"):
        module, _, function = name.rpartition(".")
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    suggestion = f"{module}:{function.removesuffix('()')}"
    is_usable = _is_import_name(suggestion) and not module.startswith(".")
    raise InvalidInput(
        f"the {what} '{name[:200]}' is not of the form package.module:function",
        f"Write {suggestion}." if is_usable else "",
    )


def _describe_main_module() -> dict[str, str]:
    main = sys.modules["__main__"]
    name = getattr(main.__spec__, "name", "__main__")
    path = getattr(main, "__file__", None) or ""
    if name.rpartition(".")[2] != "__main__":
        return {"init_main_from_name": name}
    if os.path.isfile(path) and not main.__spec__:
        return {"init_main_from_path": os.path.abspath(path)}
    raise InvalidInput(
        "another process cannot import a function of this program's main module",
        "Move the function to a module of its own.",
    )
