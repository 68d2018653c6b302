"""Job handlers that end in a random way. A job records its success, and returns its receipt."""

import asyncio
import os
import signal
import sys
import time
from contextlib import suppress
from functools import cache

import qctl
from tests.chaos import workload
from tests.chaos.actors.recorder import Recorder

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
        # A child's job has no receipt, so its worker has put the receipt in the payload.
        receipt = job._receipt or job.json()["receipt"]
        if job.queue == workload.ROWS and (id := workload.added_id(job.id)):
            job.then(job.queue, "{}", id=id)
        match ending:
            case "succeed":
                self._actor.record_event("succeeded", receipt=receipt, payload=job.payload.decode())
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
                if os.getpid() == self._actor.pid:  # otherwise only a child dies
                    self._actor.record_event("crash", receipt=receipt)
                os.kill(os.getpid(), signal.SIGKILL)
        return receipt


@cache
def _recorder_of_child():
    return Recorder(os.environ["CHAOS_HISTORY"], int(os.environ["CHAOS_WORKER"]))


def in_child(job):
    """The function of the `work --call` actor. A few jobs end only with their child."""
    recorder = _recorder_of_child()
    ignores_timeout = recorder.rng.random() < 0.005
    while ignores_timeout:
        recorder.record_event("alive", receipt=job.json()["receipt"])
        time.sleep(0.1)
    return Jobs(recorder).function(job)
