"""Checks a worker's handler with the options that depend on the handler, and picks the runner.

The runner of children is imported only when it is used, so that other workers start sooner.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.models import Duration
from qctl.worker import handlers
from qctl.worker.children.options import ChildOptions
from qctl.worker.children.python import target
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job
from qctl.worker.runners import Runner
from qctl.worker.runners.command import CommandRunner
from qctl.worker.runners.coroutine import CoroutineRunner
from qctl.worker.runners.function import FunctionRunner
from qctl.worker.runners.program import Program

# A function, the name of a function as "package.module:function", or the words of a command.
Handler = Callable[[Job], object] | str | Sequence[str | os.PathLike[str]]


class RunnerChoice(NamedTuple):
    # The loop and the context are those of the caller of `Worker.run`, for jobs in this process.
    make: Callable[[asyncio.AbstractEventLoop | None, Context, Dispatcher], Runner]
    has_processes: bool  # the jobs run in other processes


def choose_runner(
    handler: Handler,
    children: ChildOptions,
    *,
    persistent: bool,
    setup: target.FunctionOrName | None,
    snooze: Duration | None,
) -> RunnerChoice:
    checks.flags(persistent=persistent)
    if isinstance(handler, list | tuple) and handler:
        _refuse("a Python function (--call)", processes=children.processes, setup=setup)
        words = [checks.path("command's words", word) for word in handler]
        snooze_ms = None if snooze is None else checks.relative_milliseconds("snooze", snooze)
        program = Program(words, None if snooze_ms is None else snooze_ms / 1000)
        return _for_command(program, children, persistent)

    if not (callable(handler) or isinstance(handler, str)):
        raise InvalidInput(
            "the handler must be a function, a function's name, or a command as a list of words"
        )
    _refuse("a command", "A Python function does not need it.", persistent=persistent)
    _refuse("a command", "In a function, raise qctl.Snooze instead.", snooze=snooze)
    if callable(handler):
        handlers.check_function(handler)
        if children.processes is None:
            _refuse(
                "a worker that has children",
                "Pass processes too.",
                setup=setup,
                **_options_for_replacing_children(children),
            )
            return _for_function_in_this_process(handler)
    return _for_function_in_children(target.describe(handler, setup), children)


def _for_command(program: Program, children: ChildOptions, persistent: bool) -> RunnerChoice:
    if not persistent:
        _refuse(
            "long-lived children (--persistent or --call)",
            **_options_for_replacing_children(children),
        )
        return RunnerChoice(lambda _, __, dispatcher: CommandRunner(dispatcher, program), True)

    def make(_: object, __: object, dispatcher: Dispatcher) -> Runner:
        from qctl.worker.children.persistent import PersistentChild, SilenceHint
        from qctl.worker.children.runner import ChildRunner

        start_child = partial(PersistentChild, dispatcher, program, SilenceHint())
        return ChildRunner(dispatcher, children, start_child, [program.path, *program.words[1:]])

    return RunnerChoice(make, has_processes=True)


def _for_function_in_children(wanted: target.Target, children: ChildOptions) -> RunnerChoice:
    def make(_: object, __: object, dispatcher: Dispatcher) -> Runner:
        from qctl.worker.children.call import CallChild, child_program
        from qctl.worker.children.runner import ChildRunner

        start_child = partial(CallChild, dispatcher, child_program(wanted), wanted)
        return ChildRunner(dispatcher, children, start_child, [wanted.source_file])

    return RunnerChoice(make, has_processes=True)


def _for_function_in_this_process(handler: Callable[[Job], Any]) -> RunnerChoice:
    def make(
        loop: asyncio.AbstractEventLoop | None, context: Context, dispatcher: Dispatcher
    ) -> Runner:
        if handlers.is_async(handler):
            return CoroutineRunner(dispatcher, handler, loop, context)
        return FunctionRunner(dispatcher, handler, context)

    return RunnerChoice(make, has_processes=False)


def _options_for_replacing_children(children: ChildOptions) -> dict[str, Any]:
    return {
        "recycle-after": children.recycle_after,
        "max-memory": children.max_memory,
        "reload": children.reload,
    }


def _refuse(needed: str, hint: str = "", /, **options: object) -> None:
    """Raise if any of the options was given. `needed` says what the options are for."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise InvalidInput(f"--{name} is only for {needed}", hint)
