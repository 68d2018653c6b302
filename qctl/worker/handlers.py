"""Checks that a Python object can be a handler, and tells a plain function from an `async def`."""

import inspect
from collections.abc import Callable
from functools import partial

from qctl.errors import InvalidInput


def is_async(handler: object) -> bool:
    return _is_kind_of_function(inspect.iscoroutinefunction, handler)


def check_function(handler: object) -> None:
    """Raise `InvalidInput` for a handler with which every job would fail."""
    if not callable(handler):
        raise InvalidInput(f"the handler must be a function, not {type(handler).__name__}")
    for is_generator in (inspect.isgeneratorfunction, inspect.isasyncgenfunction):
        if _is_kind_of_function(is_generator, handler):
            raise InvalidInput(
                "the handler must not be a generator function", "Its body would never run."
            )
    _check_arguments(handler, ["the job"], "the handler must take one argument, the job")


def check_setup_hook(hook: object) -> None:
    if not callable(hook):
        raise InvalidInput(f"the setup hook must be a function, not {type(hook).__name__}")
    _check_arguments(hook, [], "the setup hook must take no arguments")


def _check_arguments(function: Callable[..., object], arguments: list[str], rule: str) -> None:
    try:
        # A decorator may supply other arguments, so only its own signature counts.
        signature = inspect.signature(function, follow_wrapped=False)
        signature.bind(*arguments)
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError:
        parameters = ", ".join(signature.parameters) or "none"
        raise InvalidInput(f"{rule}, but its parameters are: {parameters}") from None


def _is_kind_of_function(predicate: Callable[[object], bool], handler: object) -> bool:
    """Apply a predicate from `inspect` to a function, a `partial` or a callable object."""
    while isinstance(handler, partial):
        handler = handler.func
    return predicate(handler) or predicate(type(handler).__call__)
