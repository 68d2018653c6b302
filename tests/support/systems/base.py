"""A server for the tests of other systems, and what the writers of their queues share."""

import sys
import time

import qctl
from qctl.connection import blocking
from qctl.foreign import scan
from qctl.foreign.bull import classic
from qctl.foreign.rq import system as rq_system
from tests.support import processes, servers

STUCK_AGE = 7200  # seconds since a dead worker took its jobs
# qctl with the short waits of `shorten_waits`.
IMPATIENT_QCTL = [
    sys.executable,
    "-c",
    f"import sys; sys.path.append({str(processes.ROOT)!r}); import {__name__} as base; "
    "base.shorten_waits(setattr); from qctl.__main__ import main; main()",
]


def shorten_waits(set_attribute, seconds=0.1):
    """Shorten the seconds for which qctl waits to see whether a worker is alive."""
    for queue_class in scan.SYSTEMS:
        for name in ("reconnect_seconds", "poll_seconds"):
            if getattr(queue_class, name, 0):
                set_attribute(queue_class, name, seconds)
    set_attribute(classic, "SECOND_LOOK_SECONDS", seconds)
    set_attribute(classic, "STALL_CHECK_SECONDS", seconds)
    set_attribute(rq_system, "SECOND_LOOK_SECONDS", seconds)


class Site:
    """A whole server or cluster, reached through the library, `qctl` or Redis commands."""

    def __init__(self, url):
        self.url, self.ports = url, servers.ports_of(url)
        self.client = qctl.connect(url)
        self._transport = self.client.queue("any")._source._store.transport
        self.is_cluster = blocking.run(self._transport.detect_cluster())

    def send(self, *commands):
        """Run Redis commands whose first argument is a key, and return the replies.

        Asserts that no reply is an error.
        """
        keyed = [(name, as_bytes(key), *rest) for name, key, *rest in commands]
        replies = blocking.run(self._transport.run_pipelined(keyed, writes=True))
        assert not any(isinstance(reply, Exception) for reply in replies), replies
        return replies

    def ask(self, *command):
        """Run one Redis command whose first argument is a key, and return its reply."""
        return self.send(command)[0]

    def on_each(self, *command):
        """Run a Redis command on every node, and return the replies."""
        replies = []
        for port in self.ports:
            with servers.client(port) as node:
                replies.append(node.execute_command(*command))
        return replies

    def dump(self):
        """Return the DUMP of every Redis key, so that a test can show that nothing changed."""
        return {key: self.ask("DUMP", key) for keys in self.on_each("KEYS", "*") for key in keys}

    def qctl(self, *arguments, **options):
        return processes.qctl("-u", self.url, *arguments, **options)

    def rows(self, *names, **options):
        """Run a survey, and return a tuple of the named fields for each queue."""
        found = self.client.survey(**options)
        assert not found.errors
        return [tuple(getattr(row, name) for name in names) for row in found.queues]


def as_bytes(text):
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def flat(fields):
    return [each for pair in fields.items() for each in pair]


class Queue:
    """A queue of another system. The subclasses share these method names.

    declare      Write the Redis keys that make the queue known.
    add_pending  Add jobs that wait for a worker.
    take         Add jobs that a worker took `age` seconds ago, oldest first.
    fail         Add failed jobs (except for Celery and Laravel).
    revive       Make a stuck job look as if a live worker had it.
    finish       End a job that a worker has taken.
    queued       Return the ids of the waiting jobs, in the order in which they would run.

    `Stream` has only the first three. `pending_key` is the Redis key of the waiting jobs.
    """

    requeues_at_front = True
    removals = ("zrem", "lrem")  # the commands with which a rescue removes a stuck job
    waits = False  # whether a rescue waits for seconds, to see whether a worker is alive

    def __init__(self, site, name="mail", prefix=None):
        self.site, self.name, self._taken = site, name, 0
        if prefix is None:
            prefix = self.cluster_prefix if site.is_cluster else self.default_prefix
        self.prefix = prefix
        self.declare()

    def add_stuck(self, *ids, **more):
        """Add stuck jobs, as a worker that died two hours ago would have left them."""
        self.take(ids, STUCK_AGE, **more)

    def hold(self, *ids, **more):
        """Add jobs that a live worker took a second ago."""
        self.take(ids, 1, **more)

    def _start_times(self, ids, age):
        """Pair each id with a time `age` seconds ago. Each job is 1 ms later than the previous."""
        first, self._taken = time.time() - age + self._taken / 1000, self._taken + len(ids)
        return [(id, first + n / 1000) for n, id in enumerate(ids)]

    def rescue(self, **options):
        """Rescue this queue through the library."""
        return self.site.client.rescue(self.system, self.name, **options)

    def run(self, *flags, **options):
        """Run `qctl --json rescue` on this queue."""
        arguments = "--json", "rescue", self.system, self.name, *flags
        if self.waits:
            return processes.run([*IMPATIENT_QCTL, "-u", self.site.url, *arguments], **options)
        return self.site.qctl(*arguments, **options)
