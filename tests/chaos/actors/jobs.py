"""Jobs that end in every way, and note it if they succeed. Each returns its receipt."""

import asyncio
import os
import signal
import sys
import time
from contextlib import suppress

import qctl

_ENDS = {  # with their weights
    "succeed": 800,
    "raise": 50,
    "fail": 25,
    "snooze": 25,
    "exit": 25,
    "put off": 25,
    "hang": 15,
    "fork": 5,
    "crash": 0.5,
}


class Jobs:
    def __init__(self, actor, ends=tuple(_ENDS)):
        self._actor = actor
        self._ends, self._weights = ends, [_ENDS[end] for end in ends]

    def function(self, job):
        end = self._choose()
        time.sleep(self._actor.chance.uniform(0, 0.04))
        while end == "hang" and not job.cancelled:
            time.sleep(0.02)
        return self._end(job, end)

    async def coroutine(self, job):
        end = self._choose()
        await asyncio.sleep(self._actor.chance.uniform(0, 0.04))
        if end == "hang":
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return self._end(job, end)

    def _choose(self):
        return self._actor.chance.choices(self._ends, self._weights)[0]

    def _end(self, job, end):
        match end:
            case "succeed":
                self._actor.note("succeeded", receipt=job._receipt, payload=job.payload.decode())
            case "raise":
                raise RuntimeError(end)
            case "fail":
                raise qctl.PermanentFailure(end)
            case "snooze":
                raise qctl.Snooze(0.05)
            case "exit":
                sys.exit(0)
            case "put off":
                return (self._end(job, "succeed") for _ in "1")
            case "fork":  # only the child returns
                if child := os.fork():
                    os.waitpid(child, 0)
                    raise RuntimeError(end)
            case "crash":
                self._actor.note("crash", receipt=job._receipt)
                os.kill(os.getpid(), signal.SIGKILL)
        return job._receipt
