"""Handlers for `work --call` that run each message's payload as Python code.

The value of the variable `result` is returned. The code of `coroutine` may use `await`.
"""

import ast
import asyncio
import ctypes
import inspect
import os
import re
import signal
import subprocess
import time

import qctl


def runaway_regex():
    re.match("(a+)+$", "a" * 80 + "b")


def segfault():
    ctypes.string_at(0)


def arrive():
    with open("pids", "a") as file:
        print(os.getpid(), file=file)


def arrivals():
    with open("pids") as file:
        return len(file.readlines())


def wait_at_gate():
    """Like the script of the fixture `gate`, in the current directory."""
    arrive()
    while not os.path.exists("open"):
        time.sleep(0.01)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def _variables(job):
    return globals() | {"job": job, "qctl": qctl, "signal": signal, "subprocess": subprocess}


def function(job):
    exec(job.payload, variables := _variables(job))
    return variables.get("result")


async def coroutine(job):
    code = compile(job.payload, "<payload>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(running := eval(code, variables := _variables(job))):
        await running
    return variables.get("result")
