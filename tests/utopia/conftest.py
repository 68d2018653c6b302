import json
import os
import time

import pytest

from qctl.connection import blocking
from tests.support import servers
from tests.support.rig import Rig, envelope


class PhpQueue(Rig):
    """A queue with the keys that PHP workers keep beside it."""

    def __init__(self, url, name="jobs", namespace=None, seed_port=None):
        super().__init__(url, name, namespace, seed_port)
        self.foreign = None

    def key(self, part, suffix=None):
        return ".".join(filter(None, (self.namespace, part, self.name, suffix))).encode()

    def send(self, *commands):
        """Run commands on keys of any slot."""
        blocking.run(self.store.transport.detect_cluster())
        return blocking.run(self.store.transport.run_pipelined(commands, writes=True))

    def strand(self, pids, into="processing", **members):
        """Create the keys that workers leave when they die on `pids`, or reject them, in order."""
        pids = list(map(str, pids))
        self.send(*(("SET", self.key("jobs", pid), envelope(pid, **members)) for pid in pids))
        self.send(
            ("LPUSH", self.key(into), *pids), ("INCRBY", self.key("stats", "total"), len(pids))
        )
        self.send(("INCRBY", self.key("stats", into), len(pids)))

    def reserve(self, pids, token="t", left=-5, **members):
        """Create a reservation of `pids` whose deadline is `left` seconds away."""
        name = self.key("reservations", token)
        bodies = [envelope(str(pid), **members) for pid in pids]
        deadline = int(time.time() + left)
        self.send(("LPUSH", name, *bodies), ("ZADD", self.key("reservations"), deadline, name))
        return bodies

    def listed(self, part="processing"):
        return [pid.decode() for pid in self.send(("LRANGE", self.key(part), 0, -1))[0][::-1]]

    def stat(self, name):
        return int(self.send(("GET", self.key("stats", name)))[0] or 0)

    def jobs_keys(self):
        prefix = self.key("jobs") + b"."
        found = set()
        for port in servers.ports_of(self.url):
            with servers.client(port) as node:
                found |= set(node.scan_iter(prefix + b"*", 10_000))
        return sorted(key.removeprefix(prefix).decode() for key in found)

    def origins(self):
        """The pid that each pending message had before its requeue, in queue order."""
        found = map(json.loads, self.envelopes()["pending"])
        return [fields.get("recovered_from", fields["pid"]) for fields in found]

    def reclaim_now(self, **options):
        return self.queue.utopia.reclaim(0, **options)


@pytest.fixture(params=["standalone", "tagged", "several slots"])
def php(request):
    url = request.getfixturevalue("standalone" if request.param == "standalone" else "cluster")
    namespace = f"u{os.urandom(6).hex()}"
    with PhpQueue(
        url, namespace=f"{{{namespace}}}" if request.param == "tagged" else namespace
    ) as rig:
        yield rig


@pytest.fixture
def appwrite(box):
    with PhpQueue(box.standalone(), "v1-mails", "utopia-queue") as rig:
        yield rig
