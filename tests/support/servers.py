"""Starts real servers with replicas, sentinels or a cluster, as `qctl sandbox` starts them."""

import contextlib

import redis
from redis.crc import key_slot

from qctl.testing.sandbox import HOST, plain_client, wait_until

AOF = ("--appendonly", "yes", "--appendfsync", "always")
QUICK_SYNC = ("--repl-diskless-sync-delay", "0")
MASTER = "main"


client = plain_client


def ports_of(url):
    """Return the port of each host in the URL."""
    return [int(host.rpartition(":")[2]) for host in url.partition("://")[2].split(",")]


def port_of_key(port, key):
    """Return the port of the primary that has a Redis key, according to the server at `port`."""
    slot = key_slot(key)
    with client(port) as node:
        if not node.info("cluster")["cluster_enabled"]:
            return port
        ranges = node.execute_command("CLUSTER", "SLOTS")
    return next(owner[1] for first, last, owner, *_ in ranges if first <= slot <= last)


def info(server, section="replication"):
    """Return a section of INFO, or an empty dict if the server is down."""
    with contextlib.suppress(redis.RedisError), server.client(socket_timeout=5) as node:
        return node.info(section)
    return {}


def version(server):
    """Return the server's major and minor version."""
    return tuple(map(int, str(info(server, "server")["redis_version"]).split(".")[:2]))


def wait_for_sync(primary, replica):
    """Wait until the replica acknowledges a write.

    A link that is up is not enough. After a diskless sync, the primary sends no writes until the
    replica's first acknowledgement.
    """

    def replica_acks_a_write():
        if info(replica).get("master_link_status") != "up":
            return False
        with primary.client() as node, node.pipeline(transaction=False) as pipe:
            pipe.eval("redis.call('PUBLISH', 'sync', '')", 0).execute_command("WAIT", 1, 100)
            return pipe.execute()[1] >= 1

    wait_until(replica_acks_a_write, "the replica to follow")


def replicated(box, *options):
    """Start a primary and a replica that is in sync with it, and return both."""
    primary = box.server(*QUICK_SYNC, *options)
    replica = box.server(*QUICK_SYNC, *options)
    replica.command("REPLICAOF", HOST, primary.port)
    wait_for_sync(primary, replica)
    return primary, replica


def fill_memory(node):
    """Put the server over maxmemory. Returns a function that lifts the limit."""
    node.config_set("maxmemory-policy", "noeviction")
    node.config_set("maxmemory", 1)
    return lambda: node.config_set("maxmemory", 0)


class Sentinels:
    """A primary, its replica and three sentinels."""

    def __init__(self, box):
        self.primary, self.replica = replicated(box)
        self.sentinels = []
        for number in range(3):
            config = box.folder / f"sentinel-{number}.conf"
            # Sentinels ping once a second. A down-after time near that causes spurious failovers.
            config.write_text(
                f"sentinel monitor {MASTER} {HOST} {self.primary.port} 2\n"
                f"sentinel down-after-milliseconds {MASTER} 3000\n"
                f"sentinel failover-timeout {MASTER} 4000\n"
            )
            self.sentinels.append(box.server(str(config), "--sentinel"))
        hosts = ",".join(f"{HOST}:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{hosts}/{MASTER}"
        self._wait_until_watched()

    def _wait_until_watched(self):
        def knows_all_nodes(sentinel):
            with sentinel.client() as node:
                master, replicas = node.sentinel_master(MASTER), node.sentinel_slaves(MASTER)
            return (
                (master["port"], master["flags"]) == (self.primary.port, "master")
                and master["num-other-sentinels"] == 2
                and [(r["flags"], r["role-reported"]) for r in replicas] == [("slave", "slave")]
            )

        wait_until(lambda: all(map(knows_all_nodes, self.sentinels)), "the sentinels to agree", 120)

    def fail_over(self, kill):
        """Promote the replica, and make the old primary its replica.

        With `kill`, the old primary is killed and restarted. Otherwise the failover is a planned
        one.
        """
        old, new = self.primary, self.replica

        def has_begun():
            with contextlib.suppress(
                redis.ResponseError
            ):  # NOGOODSLAVE until the sentinel's next INFO
                return self.sentinels[0].command("SENTINEL", "FAILOVER", MASTER)

        def reports_new_primary(sentinel):
            address = sentinel.command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER)
            return int(address[1]) == new.port

        if kill:
            old.kill()
        else:
            wait_until(has_begun, "the failover to begin")
        wait_until(lambda: all(map(reports_new_primary, self.sentinels)), "the failover", 120)
        if kill:
            old.start()
        old.command("REPLICAOF", HOST, new.port)  # the sentinels take seconds to do this
        self.primary, self.replica = new, old
        wait_for_sync(new, old)
        self._wait_until_watched()


class Cluster:
    """A cluster of three primaries. If `with_replicas` is true, each primary has a replica."""

    def __init__(self, box, with_replicas=False):
        options = ("--cluster-node-timeout", "1500", "--cluster-replica-validity-factor", "0")
        options += ("--cluster-allow-replica-migration", "no", *QUICK_SYNC)
        self.url = box.cluster(*options)
        self.primaries = box.servers[-3:]
        self.replica_of = {}
        for primary in self.primaries if with_replicas else ():
            self.replica_of[primary] = box.server("--cluster-enabled", "yes", *options)
        self.nodes = [*self.primaries, *self.replica_of.values()]
        for replica in self.replica_of.values():
            for node in self.nodes:
                replica.command("CLUSTER", "MEET", HOST, node.port)
        self._wait_until_agreed(roles=False)
        for primary, replica in self.replica_of.items():
            replica.command("CLUSTER", "REPLICATE", primary.command("CLUSTER", "MYID"))
        for primary, replica in self.replica_of.items():
            wait_for_sync(primary, replica)
        self._wait_until_agreed()

    def _wait_until_agreed(self, roles=True):
        def agrees(node):
            lines = node.command("CLUSTER", "NODES").decode()
            return (
                b"cluster_state:ok" in node.command("CLUSTER", "INFO")
                and lines.count(" connected") == len(self.nodes)
                and not any(word in lines for word in ("handshake", ",fail"))
                and (not roles or lines.count("slave") == len(self.replica_of))
            )

        wait_until(lambda: all(map(agrees, self.nodes)), "the cluster to agree")

    def owner(self, key):
        """Return the primary that has this Redis key."""
        port = port_of_key(self.primaries[0].port, key)
        return next(node for node in self.primaries if node.port == port)

    def fail_over(self, old, kill):
        """Promote the replica of the primary `old`. With `kill`, `old` is killed and restarted."""
        new = self.replica_of.pop(old)

        def is_promoted():
            return info(new).get("role") == "master"

        if kill:
            old.kill()
        else:
            new.command("CLUSTER", "FAILOVER")
        wait_until(is_promoted, "the failover")
        if kill:
            old.start()
        self.primaries[self.primaries.index(old)] = new
        self.replica_of[new] = old
        wait_for_sync(new, old)
        self._wait_until_agreed()

    @contextlib.contextmanager
    def migrating(self, key):
        """Move the slot of a Redis key to the next primary.

        The `with` block runs in the middle of the migration, when just one Redis key has moved.
        """
        slot, source = key_slot(key), self.owner(key)
        target = self.primaries[(self.primaries.index(source) + 1) % 3]
        source_id, target_id = (node.command("CLUSTER", "MYID") for node in (source, target))
        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)

        def move(count):
            """Move up to `count` Redis keys of the slot, and return their names."""
            if keys := source.command("CLUSTER", "GETKEYSINSLOT", slot, count):
                try:
                    source.command("MIGRATE", HOST, target.port, "", 0, 60000, "KEYS", *keys)
                except redis.RedisError as error:
                    # On a busy machine, the nodes sometimes mark each other as failed.
                    if "cluster is down" not in str(error):
                        raise
                    self._wait_until_agreed()
                    return move(count)
            return keys

        move(1)
        yield
        while move(100):
            pass
        for node in (target, *(node for node in self.primaries if node is not target)):
            node.command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        wait_until(
            lambda: all(port_of_key(node.port, key) == target.port for node in self.nodes),
            "every node to learn of the move",
        )


def refused_commands(server):
    """Return the commands that the server's ACL has denied.

    Redis 6.2 cannot tell a script what it may run, so lua/lib/util/is_allowed.lua tries a harmless
    command there. Those denials are left out.
    """
    probes = {b"llen", b"lindex", b"lrange", b"xrange", b"zscore", b"hexists"}
    is_redis_6 = info(server, "server")["redis_version"].startswith("6.")
    entries = (dict(zip(e[::2], e[1::2], strict=True)) for e in server.command("ACL", "LOG"))
    return [e[b"object"] for e in entries if not (is_redis_6 and e[b"object"] in probes)]
