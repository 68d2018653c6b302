"""Forwards the outbox of one of a worker's queues to the next queues.

This is the last step of a hand-on. The docstring of `qctl.worker` describes the whole path.
"""

import threading
import time
from contextlib import suppress

from qctl.connection import blocking
from qctl.errors import QctlError
from qctl.storage import outbox
from qctl.worker.consumer import QueueConsumer
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.outage import MAX_RECONNECT_SECONDS
from qctl.worker.threads import backoff_seconds

_LOG_FAILURE_EVERY_SECONDS = 5.0
_POLL_SECONDS = 0.2  # while a next queue's server is full, and while the worker ends
# A pass takes several scripts, however few messages it forwards. So the passes of a busy worker
# begin at least this far apart. A hand-on that follows a quiet period is forwarded at once.
_SECONDS_BETWEEN_PASSES = 0.01


class OutboxForwarder:
    """One thread, `run`, finds out which next queues the outbox has transfers for.

    It starts another thread for each of those queues, so that one server that hangs does not delay
    the other queues. Each such thread ends when it has nothing left to forward.
    """

    def __init__(self, dispatcher: Dispatcher, consumer: QueueConsumer) -> None:
        self._dispatcher = dispatcher
        self._consumer = consumer
        self._worker_ended = dispatcher.threads.ended
        # Guards the decisions to start and to end a next queue's thread, which use the three sets
        # below. Without the lock, a transfer that arrives just as a thread ends could be
        # overlooked.
        self._lock = threading.Lock()
        self._active: set[str] = set()  # next queues that have a thread
        self._needs_another_pass: set[str] = (
            set()
        )  # these got a transfer during their thread's pass
        self._given_up: set[str] = set()  # these failed after the worker had ended
        self._next_failure_log_at = 0.0

    def run(self) -> None:
        """The forwarder's main thread, which `QueueConsumer.wake_forwarder` wakes.

        Returns once the worker has ended and each next queue has had a last try.
        """
        consumer = self._consumer
        failures = 0
        began_at = 0.0
        while not self._worker_ended.is_set() or consumer.needs_forwarding or self._active:
            if not consumer.needs_forwarding:
                must_poll = consumer.full_next_queues or self._worker_ended.is_set()
                consumer.forwarder_wakeup.wait(_POLL_SECONDS if must_poll else None)
            next_queues: set[str] = set()
            if not self._worker_ended.is_set():
                next_queues = consumer.full_next_queues.copy()  # to check their memory again
            if consumer.needs_forwarding:
                self._worker_ended.wait(began_at + _SECONDS_BETWEEN_PASSES - time.monotonic())
                began_at = time.monotonic()
                consumer.needs_forwarding = False
                try:
                    next_queues.update(blocking.run(outbox.targets(consumer.store)))
                    failures = 0
                except QctlError as error:
                    failures += 1
                    if self._back_off(error, failures, began_at):
                        consumer.needs_forwarding = True
            self._start_threads(next_queues)

    def _start_threads(self, next_queues: set[str]) -> None:
        """Start a thread for each queue. A queue that already has a thread gets another pass."""
        with self._lock:
            self._needs_another_pass |= next_queues & self._active
            to_start = next_queues - (self._active | self._given_up)
            self._active |= to_start
        for next_queue in to_start:
            self._dispatcher.threads.start(self._forward_loop, next_queue)

    def _forward_loop(self, next_queue: str) -> None:
        """The thread for one next queue. Forwards until no new transfer has arrived meanwhile."""
        failures = 0
        has_more = True
        try:
            while has_more:
                began_at = time.monotonic()
                self._needs_another_pass.discard(next_queue)
                try:
                    self._forward_once(next_queue)
                    failures = 0
                except QctlError as error:
                    failures += 1
                    if self._back_off(error, failures, began_at):
                        continue
                    self._given_up.add(next_queue)
                with self._lock:
                    has_more = (
                        next_queue in self._needs_another_pass and next_queue not in self._given_up
                    )
                    if not has_more:
                        self._active.discard(next_queue)
        except BaseException:
            self._active.discard(next_queue)
            raise
        finally:
            if self._worker_ended.is_set():
                self._consumer.forwarder_wakeup.notify()  # `run` is waiting for this thread to end

    def _forward_once(self, next_queue: str) -> None:
        consumer = self._consumer
        if next_queue in consumer.full_next_queues:
            with suppress(QctlError):
                consumer.check_memory_of(next_queue)
        forwarded = blocking.run(outbox.forward(consumer.store, next_queue, self._on_handed_on))
        if forwarded.moved:  # the outbox also had messages of a `qctl move`
            self._dispatcher.log.event("moved", consumer.name, count=forwarded.moved)
        if self._dispatcher.options.until_empty:
            self._dispatcher.wake(consumer)  # the outbox may have been the queue's last work

    def _on_handed_on(self, next_queue: str, conflicts: int) -> None:
        """Called each time that handed-on messages have arrived in `next_queue`."""
        if conflicts:
            self._consumer.hand_on_conflicts[next_queue] += conflicts
            log = self._dispatcher.log
            log.event("quarantined", next_queue, count=conflicts, reason="conflict")
        with suppress(QctlError):
            self._consumer.check_memory_of(next_queue)

    def _back_off(self, error: QctlError, failures: int, began_at: float) -> bool:
        """Log a failure and pause. Returns whether to try again."""
        is_last_try = self._worker_ended.is_set()
        if is_last_try or began_at >= self._next_failure_log_at:
            self._next_failure_log_at = began_at + _LOG_FAILURE_EVERY_SECONDS
            self._dispatcher.log.event("unmoved", self._consumer.name, error=error.cause)
        backoff = backoff_seconds(failures, MAX_RECONNECT_SECONDS)
        failed_try_seconds = time.monotonic() - began_at
        self._worker_ended.wait(max(backoff, failed_try_seconds))
        return not is_last_try
