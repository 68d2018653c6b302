"""Job handlers that end in a random way. A job records its success, and returns its receipt."""

import asyncio
import os
import signal
import sys
import time
from contextlib import suppress

import qctl

_WEIGHT_BY_ENDING = {
    "succeed": 800,
    "raise": 50,
    "fail": 25,
    "snooze": 25,
    "exit": 25,
    "return a generator": 25,
    "hang": 15,
    "fork": 5,
    "crash": 0.5,
}


class Jobs:
    def __init__(self, actor, endings=tuple(_WEIGHT_BY_ENDING)):
        self._actor = actor
        self._endings, self._weights = endings, [_WEIGHT_BY_ENDING[ending] for ending in endings]

    def function(self, job):
        ending = self._choose_ending()
        time.sleep(self._actor.rng.uniform(0, 0.04))
        while ending == "hang" and not job.cancelled:
            time.sleep(0.02)
        return self._finish(job, ending)

    async def coroutine(self, job):
        ending = self._choose_ending()
        await asyncio.sleep(self._actor.rng.uniform(0, 0.04))
        if ending == "hang":
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return self._finish(job, ending)

    def _choose_ending(self):
        return self._actor.rng.choices(self._endings, self._weights)[0]

    def _finish(self, job, ending):
        match ending:
            case "succeed":
                self._actor.record_event(
                    "succeeded", receipt=job._receipt, payload=job.payload.decode()
                )
            case "raise":
                raise RuntimeError(ending)
            case "fail":
                raise qctl.PermanentFailure(ending)
            case "snooze":
                raise qctl.Snooze(0.05)
            case "exit":
                sys.exit(0)
            case "return a generator":  # the generator's body never runs, so this is no success
                return (self._finish(job, "succeed") for _ in "1")
            case "fork":  # only the child returns
                if child := os.fork():
                    os.waitpid(child, 0)
                    raise RuntimeError(ending)
            case "crash":
                self._actor.record_event("crash", receipt=job._receipt)
                os.kill(os.getpid(), signal.SIGKILL)
        return job._receipt
