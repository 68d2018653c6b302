"""Runs operations without an event loop.

Every operation is written once, as a coroutine. On a blocking transport nothing in it ever
suspends, so a single `send` takes it to its end.
"""

import functools
import sys
from asyncio import _get_running_loop
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
S = TypeVar("S")
Source = TypeVar("Source", covariant=True)
T = TypeVar("T")


def run(operation: Coroutine[Any, Any, T]) -> T:
    try:
        operation.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    operation.close()
    raise RuntimeError("an operation on a blocking transport tried to suspend")


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    step: Callable[[], Any] = items.__anext__
    while True:
        # A loop in this thread would adopt the generators, and end them in silence when it closes.
        if hooks := _get_running_loop() and sys.get_asyncgen_hooks():
            sys.set_asyncgen_hooks(None, None)
        try:
            item: T = run(step())
        except StopAsyncIteration:
            return
        finally:
            if hooks:
                sys.set_asyncgen_hooks(*hooks)
        yield item


class Facade(Generic[Source]):
    """The blocking form of a class of `qctl.aio`. `method` and `stream` lend it the methods."""

    def __init__(self, source: Source) -> None:
        self._source = source


def method(
    source: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Facade[S], P], T]:
    @functools.wraps(source)
    def call(self: Facade[S], /, *arguments: P.args, **options: P.kwargs) -> T:
        return run(source(self._source, *arguments, **options))

    return call


def stream(
    source: Callable[Concatenate[S, P], AsyncIterator[T]],
) -> Callable[Concatenate[Facade[S], P], Iterator[T]]:
    @functools.wraps(source)
    def call(self: Facade[S], /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        return iterate(source(self._source, *arguments, **options))

    return call
