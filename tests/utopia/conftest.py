"""Fixtures for queues of utopia-php/queue, the PHP library that Appwrite uses."""

import json
import os
import time

import pytest

from qctl.connection import blocking
from tests.support import servers
from tests.support.rig import Rig, envelope


class PhpQueue(Rig):
    """A rig that also reads and writes the Redis keys of PHP workers."""

    def __init__(self, url, name="jobs", namespace=None, seed_port=None):
        super().__init__(url, name, namespace, seed_port)
        self.external_pushes = None

    def key(self, part, suffix=None):
        """Return the name of a PHP worker's Redis key: NAMESPACE.PART.QUEUE[.SUFFIX]."""
        return ".".join(filter(None, (self.namespace, part, self.name, suffix))).encode()

    def send(self, *commands):
        """Run commands on keys of any slot."""
        blocking.run(self.store.transport.detect_cluster())
        return blocking.run(self.store.transport.run_pipelined(commands, writes=True))

    def add_stuck(self, pids, into="processing", **members):
        """Store a jobs key for each pid, and push the pids to the list `into`, oldest first.

        A worker that dies leaves its pid in "processing", and a worker that rejects a job leaves
        the pid in "failed". If `into` names no list that PHP workers use, the jobs keys are
        orphans. `members` go into each envelope.
        """
        pids = list(map(str, pids))
        self.send(*(("SET", self.key("jobs", pid), envelope(pid, **members)) for pid in pids))
        self.send(
            ("LPUSH", self.key(into), *pids), ("INCRBY", self.key("stats", "total"), len(pids))
        )
        self.send(("INCRBY", self.key("stats", into), len(pids)))

    def reserve(self, pids, token="t", expires_in=-5, **members):
        """Create a reservation that ends in `expires_in` seconds, and return its envelopes."""
        name = self.key("reservations", token)
        bodies = [envelope(str(pid), **members) for pid in pids]
        deadline = int(time.time() + expires_in)
        self.send(("LPUSH", name, *bodies), ("ZADD", self.key("reservations"), deadline, name))
        return bodies

    def listed(self, part="processing"):
        """Return the pids in a PHP worker's list, oldest first."""
        return [pid.decode() for pid in self.send(("LRANGE", self.key(part), 0, -1))[0][::-1]]

    def stat(self, name):
        """Return the value of a PHP worker's counter."""
        return int(self.send(("GET", self.key("stats", name)))[0] or 0)

    def jobs_keys(self):
        """Return the sorted pids that have a jobs key, which stores the envelope of a taken job."""
        prefix = self.key("jobs") + b"."
        found = set()
        for port in servers.ports_of(self.url):
            with servers.client(port) as node:
                found |= set(node.scan_iter(prefix + b"*", 10_000))
        return sorted(key.removeprefix(prefix).decode() for key in found)

    def original_pids(self):
        """The pid that each pending message had before its requeue, in queue order."""
        found = map(json.loads, self.envelopes()["pending"])
        return [fields.get("recovered_from", fields["pid"]) for fields in found]

    def reclaim_now(self, **options):
        """Reclaim with a minimum age of zero."""
        return self.queue.utopia.reclaim(0, **options)


@pytest.fixture(params=["standalone", "tagged", "several slots"])
def php(request):
    """A `PhpQueue` on standalone Redis, and on a cluster with and without a hash tag."""
    url = request.getfixturevalue("standalone" if request.param == "standalone" else "cluster")
    namespace = f"u{os.urandom(6).hex()}"
    with PhpQueue(
        url, namespace=f"{{{namespace}}}" if request.param == "tagged" else namespace
    ) as rig:
        yield rig


@pytest.fixture
def appwrite(box):
    """A `PhpQueue` with Appwrite's namespace and the name v1-mails, on a private server."""
    with PhpQueue(box.standalone(), "v1-mails", "utopia-queue") as rig:
        yield rig
