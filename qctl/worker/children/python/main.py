"""Starts a child of `work --call`: runs the setup hook, imports the handler, and serves jobs."""

import asyncio
import contextvars
import faulthandler
import inspect
import io
import os
import pickle
import pkgutil
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qctl import redaction
from qctl.errors import QctlError
from qctl.worker import handlers, signals
from qctl.worker.children.python import functions, messages, target
from qctl.worker.children.python.channel import Channel, log_traceback
from qctl.worker.children.python.coroutines import CoroutineServer
from qctl.worker.children.python.event_loop import JobTrackingLoop
from qctl.worker.children.python.step_marker import StepMarker
from qctl.worker.runners.handler_outcome import OutcomeClassifier


def main() -> None:
    channel = Channel()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    faulthandler.enable(all_threads=False)  # so that the reason of a segfault has a traceback
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    start: messages.Start = messages.decode(channel.requests.readline())
    for password in start.passwords:
        redaction.register_password(password)
    signals.IN_A_JOB.set(True)

    # The hook and the jobs use one loop, so that the hook can open an async connection pool.
    loop = JobTrackingLoop(StepMarker(start.marker_file))
    asyncio.set_event_loop(loop)
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        context = contextvars.copy_context()
        handler = _load_application(channel, start.target, runner, context)
        classifier = OutcomeClassifier(log_traceback, start.next_queue)
        is_async = handlers.is_async(handler)
        # The application may have installed a handler that would keep the child from ending.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        channel.send(messages.READY, value=is_async)
        if is_async:
            server = CoroutineServer(channel, handler, classifier, start, loop)
            runner.run(server.serve(), context=context)
        elif start.slots > 1:
            functions.serve_in_threads(channel, handler, classifier, context, start.slots)
        else:
            functions.serve_in_main_thread(channel, handler, classifier, context)


def _load_application(
    channel: Channel, wanted: target.Target, runner: asyncio.Runner, context: contextvars.Context
) -> Any:
    """Return the handler. The hook runs first, because importing a Django model needs the hook."""
    sys.path[:] = wanted.module_path
    sys.argv = wanted.arguments
    target.is_importing = True
    if wanted.main_module:
        from multiprocessing import spawn

        with _reporting_failure(channel, messages.IMPORT_FAILED, "cannot import the main module"):
            context.run(spawn.prepare, wanted.main_module)
    if wanted.setup:
        name = wanted.setup.name
        with _reporting_failure(channel, messages.IMPORT_FAILED, f"cannot import {name}"):
            setup = context.run(_import, wanted.setup)
        with _reporting_failure(channel, messages.IMPORT_FAILED, f"cannot use {name}"):
            handlers.check_setup_hook(setup)
        with _reporting_failure(channel, messages.SETUP_FAILED, f"the hook {name} failed"):
            result = context.run(setup)
            if inspect.iscoroutine(result):
                runner.run(result, context=context)
    with _reporting_failure(channel, messages.IMPORT_FAILED, f"cannot import {wanted.name}"):
        handler = context.run(_import, wanted.handler)
    with _reporting_failure(channel, messages.IMPORT_FAILED, f"cannot use {wanted.name}"):
        handlers.check_function(handler)
    target.is_importing = False
    return handler


def _import(reference: target.Reference) -> Any:
    if reference.pickled:
        return pickle.loads(reference.pickled)
    return pkgutil.resolve_name(reference.name)


@contextmanager
def _reporting_failure(channel: Channel, kind: int, what_failed: str) -> Iterator[None]:
    """If the block raises an exception, tell the worker and exit."""
    try:
        yield
    except BaseException as error:
        channel.send(kind, value=_describe_failure(what_failed, error))
        sys.exit(1)


def _describe_failure(what_failed: str, error: BaseException) -> messages.StartFailure:
    details = traceback.TracebackException.from_exception(error)
    # Leave out qctl's and Python's frames before the first frame of the application.
    while details.stack and _is_internal(details.stack[0].filename):
        del details.stack[0]
    text = "".join(details.format()) if details.stack or isinstance(error, SyntaxError) else ""
    if isinstance(error, QctlError):
        cause, hint = error.cause, error.hint
    else:
        cause, hint = f"{type(error).__name__}: {error}", ""
    if isinstance(error, ModuleNotFoundError):
        hint = f"qctl imports from the working directory, with the packages of {sys.executable}."
    elif isinstance(error, AttributeError) and not text and inspect.ismodule(error.obj):
        hint = f"That module is {getattr(error.obj, '__file__', 'built into Python')}."
    elif type(error).__name__ == "AppRegistryNotReady":
        hint = "Django needs --setup django:setup."
    return messages.StartFailure(
        redaction.redacted(f"{what_failed}: {cause}"), hint, redaction.redacted(text)
    )


def _is_internal(path: str) -> bool:
    standard_library = os.path.dirname(os.__file__)
    is_standard = path.startswith(standard_library) and "-packages" not in path
    return is_standard or path.startswith(("<frozen", os.path.dirname(handlers.__file__)))
