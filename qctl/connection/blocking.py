"""Runs operations without an event loop.

Every operation is written once, as a coroutine. On a blocking transport, the coroutine never
suspends, so a single call of its `send` method runs it to its end.
"""

import asyncio
import functools
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
Owner = TypeVar("Owner")
Wrapped = TypeVar("Wrapped", covariant=True)
T = TypeVar("T")


def run(operation: Coroutine[Any, Any, T]) -> T:
    """Run an operation on a blocking transport, and return its result."""
    try:
        operation.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    operation.close()
    raise RuntimeError("an operation on a blocking transport tried to suspend")


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    """Iterate over an async iterator that uses a blocking transport."""
    next_item: Callable[[], Any] = items.__anext__
    while True:
        # A loop that is running in this thread would register the async generators through its
        # hooks. When that loop closed, it would close them too, and the iteration would end early
        # with no error. So the hooks are turned off for each step.
        hooks = sys.get_asyncgen_hooks() if _is_loop_running() else None
        if hooks:
            sys.set_asyncgen_hooks(None, None)
        try:
            item: T = run(next_item())
        except StopAsyncIteration:
            return
        finally:
            if hooks:
                sys.set_asyncgen_hooks(*hooks)
        yield item


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Facade(Generic[Wrapped]):
    """The base of the blocking API's classes. Each wraps an object of the async API, `_source`.

    A subclass defines its methods with `blocking_method` and `blocking_iterator`.
    """

    def __init__(self, source: Wrapped) -> None:
        self._source = source


def blocking_method(
    async_method: Callable[Concatenate[Owner, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Facade[Owner], P], T]:
    """Turn a coroutine method of the wrapped class into a blocking method of its `Facade`."""

    @functools.wraps(async_method)
    def call(self: Facade[Owner], /, *arguments: P.args, **options: P.kwargs) -> T:
        return run(async_method(self._source, *arguments, **options))

    return call


def blocking_iterator(
    async_method: Callable[Concatenate[Owner, P], AsyncIterator[T]],
) -> Callable[Concatenate[Facade[Owner], P], Iterator[T]]:
    """Like `blocking_method`, for a method that returns an async iterator."""

    @functools.wraps(async_method)
    def call(self: Facade[Owner], /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        return iterate(async_method(self._source, *arguments, **options))

    return call
