"""The set-ups, and what can go wrong with the servers of each.

A fault returns when the servers are whole again, so no two of them overlap: one primary with one
replica does not survive two.
"""

import time

from tests.support import servers
from tests.support.proxy import Proxy

_DROPPED = (
    *("publish", "claim", "dispatch", "dispatch", "ack", "reject", "release", "quarantine"),
    *("renew", "reclaim", "retry", "remove", "import", "outbox.receive", "outbox.remove_delivered"),
)


class Stage:
    replicas = 1

    def __init__(self, box, keys, chance):
        self.keys, self.chance = keys, chance
        self.start(box)

    def aim(self):
        """Choose the queue whose server the next fault hits."""
        self.key = self.chance.choice(self.keys)

    def faults(self):
        """Each kind with its weight and its action."""
        return {"script flush": (8, self.flush), "full server": (8, self.fill)}

    def flush(self):
        self.primary().command("SCRIPT", "FLUSH")

    def fill(self):
        with self.primary().client() as node:
            lift = servers.fill_memory(node)
            time.sleep(self.chance.uniform(0.05, 0.3))
            lift()

    def cut(self):
        self.primary().command("CLIENT", "KILL", "TYPE", "normal")

    def close(self):
        """Only the proxy needs it."""


class Standalone(Stage):
    """One server that syncs every write, behind a proxy."""

    replicas = 0

    def start(self, box):
        self.server = box.server(*servers.AOF, "--auto-aof-rewrite-min-size", "16mb")
        self.proxy = Proxy(self.server.port)
        self.url, self.direct_url = self.proxy.url, self.server.url

    def primary(self):
        return self.server

    def faults(self):
        own = {"dropped reply": (20, self.drop), "delayed replies": (6, self.delay)}
        return super().faults() | own | {"restart": (8, self.restart)}

    def drop(self):
        """If nobody runs that script soon, any other will do."""
        trap = self.proxy.drop_reply(self.chance.choice(_DROPPED))
        assert trap.sprung.wait(0.2) or self.proxy.drop_reply().sprung.wait(60)

    def delay(self):
        self.proxy.delay = self.chance.choice([0.05, 0.3, 0.3, 3.5])  # the last is past the timeout
        time.sleep(0.3 + self.proxy.delay)
        self.proxy.delay = 0

    def restart(self):
        self.server.kill()
        self.server.start()

    def close(self):
        self.proxy.close()


class Cluster(Stage):
    """Three primaries with a replica each, and no persistence."""

    def start(self, box):
        self.cluster = servers.Cluster(box, with_replicas=True)
        self.url = self.direct_url = self.cluster.url

    def primary(self):
        return self.cluster.owner(self.key)

    def faults(self):
        return super().faults() | {
            "cut connections": (20, self.cut),
            "migration": (6, self.migrate),
            "cluster crash": (4, lambda: self.cluster.fail_over(self.primary(), kill=True)),
            "cluster failover": (4, lambda: self.cluster.fail_over(self.primary(), kill=False)),
        }

    def migrate(self):
        with self.cluster.migrating(self.key):
            time.sleep(self.chance.uniform(0, 0.3))
        servers.wait_for_sync(self.primary(), self.cluster.replica_of[self.primary()])


class Sentinel(Stage):
    """A primary and a replica under three sentinels, and no persistence."""

    def start(self, box):
        self.sentinels = servers.Sentinels(box)
        self.url = self.direct_url = self.sentinels.url

    def primary(self):
        return self.sentinels.primary

    def faults(self):
        return super().faults() | {
            "cut connections": (20, self.cut),
            "sentinel crash": (2, lambda: self.sentinels.fail_over(kill=True)),
            "sentinel failover": (2, lambda: self.sentinels.fail_over(kill=False)),
        }


STAGES = {"standalone": Standalone, "cluster": Cluster, "sentinel": Sentinel}
