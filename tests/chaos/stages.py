"""The stages, which are the Redis setups of the campaign, and the server faults of each stage.

A fault's function returns only when the servers have recovered, so server faults never overlap. One
primary with one replica would not survive two faults at once.
"""

import time

from qctl.format.keys import QueueKeys
from tests.chaos.workload import NAMESPACE, QUEUES
from tests.support import servers
from tests.support.proxy import Proxy

_SCRIPTS_WITH_DROPPED_REPLIES = (
    *("publish", "claim", "dispatch", "dispatch", "ack", "reject", "release", "quarantine"),
    *("renew", "reclaim", "retry", "remove", "import", "outbox.receive", "outbox.remove_delivered"),
    *("replace", "fire", "batch"),
)


class Stage:
    replicas = 1

    def __init__(self, sandbox, rng):
        self.rng = rng
        self.while_stopped = None  # a fault calls this while its server can take no work
        self.start(sandbox)

    def choose_target(self):
        """Choose the queue whose server gets the next fault."""
        self.queue = self.rng.choice(QUEUES)
        self.key = QueueKeys(NAMESPACE, self.queue).pending

    def faults(self):
        """Map each kind of fault to its weight and the function that injects it."""
        return {"script flush": (8, self.flush_scripts), "full server": (8, self.fill_memory)}

    def flush_scripts(self):
        self.primary().command("SCRIPT", "FLUSH")

    def fill_memory(self):
        with self.primary().client() as node:
            restore_limit = servers.fill_memory(node)
            self.while_stopped()
            time.sleep(self.rng.uniform(0, 0.2))
            restore_limit()

    def crash(self):
        """Kill the chosen queue's primary, and return it."""
        primary = self.primary()
        primary.kill()
        self.while_stopped()
        return primary

    def cut_connections(self):
        self.primary().command("CLIENT", "KILL", "TYPE", "normal")

    def close(self):
        """Release what the sandbox does not own. Only Standalone has anything: its proxy."""


class Standalone(Stage):
    """One server that syncs every write, behind a proxy."""

    replicas = 0

    def start(self, sandbox):
        self.server = sandbox.server(*servers.AOF, "--auto-aof-rewrite-min-size", "16mb")
        self.proxy = Proxy(self.server.port)
        self.url, self.direct_url = self.proxy.url, self.server.url

    def primary(self):
        return self.server

    def faults(self):
        proxy_faults = {"dropped reply": (20, self.drop_reply), "delayed replies": (3, self.delay)}
        return super().faults() | proxy_faults | {"restart": (4, self.restart)}

    def drop_reply(self):
        """Drop the reply to a random script, or the next reply if that script does not run soon."""
        trap = self.proxy.drop_reply(self.rng.choice(_SCRIPTS_WITH_DROPPED_REPLIES))
        assert trap.caught.wait(0.2) or self.proxy.drop_reply().caught.wait(60)

    def delay(self):
        self.proxy.delay = self.rng.choice([0.05, 0.3, 0.3, 3.5])  # the actors time out at 3 s
        time.sleep(0.3 + self.proxy.delay)
        self.proxy.delay = 0

    def restart(self):
        self.crash()
        self.server.start()

    def close(self):
        self.proxy.close()


class Cluster(Stage):
    """Three primaries with a replica each, and no persistence."""

    def start(self, sandbox):
        self.cluster = servers.Cluster(sandbox, with_replicas=True)
        self.url = self.direct_url = self.cluster.url
        self.allow_automatic_failovers(False)

    def allow_automatic_failovers(self, is_allowed):
        """On a busy machine, a node that migrates a large key can seem to have crashed."""
        for node in self.cluster.nodes:
            node.command(
                "CONFIG", "SET", "cluster-replica-no-failover", "no" if is_allowed else "yes"
            )

    def crash_and_fail_over(self):
        self.allow_automatic_failovers(True)
        self.cluster.fail_over(self.crash(), kill=True)
        self.allow_automatic_failovers(False)

    def primary(self):
        return self.cluster.owner(self.key)

    def faults(self):
        return super().faults() | {
            "cut connections": (20, self.cut_connections),
            "migration": (6, self.migrate),
            "cluster crash": (2, self.crash_and_fail_over),
            "cluster failover": (2, lambda: self.cluster.fail_over(self.primary(), kill=False)),
        }

    def migrate(self):
        with self.cluster.migrating(self.key):
            time.sleep(self.rng.uniform(0, 0.3))
        servers.wait_for_sync(self.primary(), self.cluster.replica_of[self.primary()])


class Sentinel(Stage):
    """A primary and a replica under three sentinels, and no persistence."""

    def start(self, sandbox):
        self.sentinels = servers.Sentinels(sandbox)
        self.url = self.direct_url = self.sentinels.url

    def primary(self):
        return self.sentinels.primary

    def faults(self):
        return super().faults() | {
            "cut connections": (20, self.cut_connections),
            "sentinel crash": (1, self.crash_and_fail_over),
            "sentinel failover": (1, lambda: self.sentinels.fail_over(kill=False)),
        }

    def crash_and_fail_over(self):
        self.crash()
        self.sentinels.fail_over(kill=True)


STAGES = {"standalone": Standalone, "cluster": Cluster, "sentinel": Sentinel}
