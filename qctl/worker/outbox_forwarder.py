"""Delivers a worker's outbox. Each next queue has a thread, since any one's server may hang."""

import threading
import time
from contextlib import suppress

from qctl.connection import blocking
from qctl.errors import QctlError
from qctl.storage import outbox
from qctl.worker.consumer import Lane
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.outage import LONGEST_RECONNECT
from qctl.worker.threads import jittered

_COMPLAIN_EVERY = 5.0
_LOOK_FOR_ROOM_EVERY = 0.2


class Relay:
    def __init__(self, dispatcher: Dispatcher, lane: Lane) -> None:
        self._dispatcher = dispatcher
        self._lane = lane
        self._over = dispatcher.threads.over
        self._lock = threading.Lock()
        self._busy: set[str] = set()  # next queues that have a thread
        self._again: set[str] = set()  # those that got a batch after their thread had begun
        self._given_up: set[str] = set()  # after a failure while the worker ends
        self._quiet_until = 0.0

    def run(self) -> None:
        """Ends once the worker is over, and every queue has had a last delivery."""
        lane, tries = self._lane, 0
        while not self._over.is_set() or lane.has_outbox or self._busy:
            if not lane.has_outbox:
                is_polling = lane.full_queues or self._over.is_set()
                lane.outgoing.wait(_LOOK_FOR_ROOM_EVERY if is_polling else None)
            names = lane.full_queues.copy() if not self._over.is_set() else set()
            if lane.has_outbox:
                lane.has_outbox, began = False, time.monotonic()
                try:
                    names, tries = {*names, *blocking.run(outbox.targets(lane.store))}, 0
                except QctlError as error:
                    tries += 1
                    if self._back_off(error, tries, began):
                        lane.has_outbox = True
            with self._lock:
                self._again |= names & self._busy
                names -= self._busy | self._given_up
                self._busy |= names
            for name in names:
                self._dispatcher.threads.start(self._serve, name)

    def _serve(self, name: str) -> None:
        tries, goes_on = 0, True
        try:
            while goes_on:
                began = time.monotonic()
                self._again.discard(name)
                try:
                    self._deliver(name)
                    tries = 0
                except QctlError as error:
                    tries += 1
                    if self._back_off(error, tries, began):
                        continue
                    self._given_up.add(name)
                with self._lock:
                    goes_on = name in self._again and name not in self._given_up
                    self._busy -= set() if goes_on else {name}
        except BaseException:
            self._busy.discard(name)
            raise
        finally:
            if self._over.is_set():
                self._lane.outgoing.ring()

    def _deliver(self, name: str) -> None:
        lane, log = self._lane, self._dispatcher.log

        def on_handed_on(next_queue: str, conflicts: int) -> None:
            if conflicts:
                lane.conflicts[next_queue] += conflicts
                log.event("quarantined", next_queue, count=conflicts, reason="conflict")
            with suppress(QctlError):
                lane.look_for_room(next_queue)

        if name in lane.full_queues:
            with suppress(QctlError):
                lane.look_for_room(name)
        done = blocking.run(outbox.relay(lane.store, name, on_handed_on))
        if done.moved:
            log.event("moved", lane.name, count=done.moved)
        if self._dispatcher.rules.until_empty:
            self._dispatcher.wake(lane)

    def _back_off(self, error: QctlError, tries: int, began: float) -> bool:
        """Returns whether to try again."""
        is_last = self._over.is_set()
        if is_last or began >= self._quiet_until:
            self._quiet_until = began + _COMPLAIN_EVERY
            self._dispatcher.log.event("unmoved", self._lane.name, error=error.cause)
        self._over.wait(max(jittered(tries, LONGEST_RECONNECT), time.monotonic() - began))
        return not is_last
