"""Writes the Redis keys of Celery, RQ, BullMQ and Redis Streams, as those systems would.

The tests in tests/peers/ run the real workers instead.
"""

import base64
import json
import time
from datetime import UTC, datetime

import qctl
from qctl.connection import blocking
from tests.support import processes, servers

STUCK_AGE = 7200  # seconds since a dead worker took its jobs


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
        keyed = [(name, _bytes(key), *rest) for name, key, *rest in commands]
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


def _bytes(text):
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def _flat(fields):
    return [each for pair in fields.items() for each in pair]


class _Queue:
    """A queue of another system. The subclasses share these method names.

    declare      Write the Redis keys that make the queue known.
    add_pending  Add jobs that wait for a worker.
    take         Add jobs that a worker took `age` seconds ago, oldest first.
    fail         Add failed jobs (RQ and BullMQ only).
    revive       Make a stuck job look as if a live worker had it.
    finish       End a job that a worker has taken.
    queued       Return the ids of the waiting jobs, in the order in which they would run.

    `Stream` has only the first three.
    """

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
        return self.site.qctl("--json", "rescue", self.system, self.name, *flags, **options)


class Celery(_Queue):
    system, default_prefix, cluster_prefix = "celery", "", "{shop}"

    def declare(self):
        self.bind(self.name, self.name)

    def bind(self, exchange, routing_key, pattern="", queue=None, separator="\x06\x16"):
        """Add a kombu binding from an exchange to a queue, by default to this queue."""
        member = separator.join([routing_key, pattern, queue or self.name])
        self.site.ask("SADD", f"{self.prefix}_kombu.binding.{exchange}", _bytes(member))

    def message(self, id, priority=0, body=None, **headers):
        body = body or json.dumps([[id], {}, {}]).encode()
        info = {"exchange": "", "routing_key": self.name}
        return {
            "body": base64.b64encode(body).decode(),
            "headers": {"task": "mail.send", "id": id, "eta": None} | headers,
            "properties": {"delivery_info": info, "priority": priority, "body_encoding": "base64"},
        }

    def add_pending(self, *ids, step=""):
        self.site.ask(
            "LPUSH", self.prefix + self.name + step, *(json.dumps(self.message(id)) for id in ids)
        )

    def take(self, ids, age, route=None, **more):
        for batch in (ids[n : n + 1000] for n in range(0, len(ids), 1000)):
            entries = {
                f"tag-{id}": json.dumps([self.message(id, **more), *(route or ("", self.name))])
                for id in batch
            }
            scores = (
                x for id, at in self._start_times(batch, age) for x in (repr(at), f"tag-{id}")
            )
            self.site.send(
                ("HSET", f"{self.prefix}unacked", *_flat(entries)),
                ("ZADD", f"{self.prefix}unacked_index", *scores),
            )

    def revive(self, id):
        self.site.ask("ZADD", f"{self.prefix}unacked_index", repr(time.time()), f"tag-{id}")

    def finish(self, id):
        self.site.ask("HDEL", f"{self.prefix}unacked", f"tag-{id}")
        self.site.ask("ZREM", f"{self.prefix}unacked_index", f"tag-{id}")

    def queued(self, step=""):
        """`step` is the suffix of a priority's list, as in `add_pending`."""
        found = self.site.ask("LRANGE", self.prefix + self.name + step, 0, -1)
        return [json.loads(message)["headers"]["id"] for message in found[::-1]]


class RQ(_Queue):
    system, default_prefix, cluster_prefix = "rq", "rq", "{rq}"

    def key(self, part, name=None):
        return f"{self.prefix}:{part}:{name or self.name}"

    def declare(self):
        self.site.ask("SADD", f"{self.prefix}:queues", _bytes(self.key("queue")))

    @staticmethod
    def stamp(seconds):
        """Format a Unix time as RQ stores it."""
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"

    def job(self, id, status, at, **more):
        """Return the HSET command that stores a job."""
        fields = {"status": status, "origin": _bytes(self.name), "data": b"x\x9c\x80\x05not read"}
        fields |= {"description": f"mail.send('{id}')", "enqueued_at": self.stamp(at - 1)}
        if status != "queued":
            fields |= {"started_at": self.stamp(at), "last_heartbeat": self.stamp(at)}
        return "HSET", self.key("job", id), *_flat(fields | {"worker_name": "w1"} | more)

    def worker(self, name, version="3.1.0"):
        """Register a worker of this queue."""
        self.site.ask("SADD", self.key("workers"), self.key("worker", name))
        self.site.ask("HSET", self.key("worker", name), "birth", "x", "version", version)

    def add_pending(self, *ids):
        self.site.send(*(self.job(id, "queued", time.time()) for id in ids))
        self.site.ask("RPUSH", self.key("queue"), *ids)

    def take(self, ids, age, **more):
        commands = []
        for id, at in self._start_times(ids, age):
            commands.append(self.job(id, "started", at, **more))
            commands.append(("ZADD", self.key("wip"), int(at) + 90, f"{id}:run1"))
        self.site.send(*commands)

    def fail(self, *ids):
        for id, at in self._start_times(ids, STUCK_AGE):
            self.site.send(
                self.job(id, "failed", at, ended_at=self.stamp(at)),
                ("ZADD", self.key("failed"), repr(at + 10**7), id),
            )

    def revive(self, id):
        self.site.ask("ZADD", self.key("wip"), int(time.time()) + 90, f"{id}:run1")

    def finish(self, id):
        self.site.ask("ZREM", self.key("wip"), f"{id}:run1")
        self.site.ask("HSET", self.key("job", id), "status", "finished")

    def queued(self):
        return [id.decode() for id in self.site.ask("LRANGE", self.key("queue"), 0, -1)]


class BullMQ(_Queue):
    system, default_prefix, cluster_prefix = "bullmq", "bull", "{bull}"

    def key(self, part):
        return f"{self.prefix}:{self.name}:{part}"

    def declare(self, version="bullmq:6.9.0"):
        self.site.ask("HSET", self.key("meta"), "opts.maxLenEvents", 10000, "version", version)

    def job(self, id, **more):
        """Return the HSET command that stores a job."""
        fields = {"name": "mail.send", "data": json.dumps([id]), "opts": "{}", "timestamp": 1}
        return "HSET", self.key(id), *_flat(fields | more)

    def add_pending(self, *ids):
        self.site.send(*map(self.job, ids), ("LPUSH", self.key("wait"), *ids))

    def take(self, ids, age, **more):
        commands = []
        for id, at in self._start_times(ids, age):
            commands.append(self.job(id, processedOn=round(at * 1000), pb="w1", **more))
            commands.append(("LPUSH", self.key("active"), id))
            if age < 30:  # BullMQ's lock lasts 30 seconds
                commands.append(("SET", self.key(f"{id}:lock"), "token"))
        self.site.send(*commands)

    def fail(self, *ids, **more):
        for id, at in self._start_times(ids, STUCK_AGE):
            ms = round(at * 1000)
            job = self.job(id, processedOn=ms, finishedOn=ms, failedReason="boom", **more)
            self.site.send(job, ("ZADD", self.key("failed"), ms, id))

    def revive(self, id):
        self.site.ask("SET", self.key(f"{id}:lock"), "token")

    def finish(self, id):
        self.site.ask("LREM", self.key("active"), 0, id)

    def queued(self, part="wait"):
        return [id.decode() for id in self.site.ask("LRANGE", self.key(part), 0, -1)[::-1]]


class Stream(_Queue):
    """A stream with a consumer group. Tests name entries by number: entry 1 has the id `1-0`."""

    system, default_prefix, cluster_prefix = "streams", "", ""
    group = "billing"

    def command(self, *words):
        """Run a Redis command, in which `...` stands for the stream's key."""
        key = _bytes(self.name)
        with servers.client(servers.port_of_key(self.site.ports[0], key)) as node:
            return node.execute_command(*(key if word is ... else word for word in words))

    def declare(self, group=None):
        self.command("XGROUP", "CREATE", ..., group or self.group, 0, "MKSTREAM")

    def add_pending(self, *numbers):
        self.site.send(*(("XADD", self.name, f"{n}-0", "order", n) for n in numbers))

    def take(self, numbers, age, consumer="w1"):
        self.add_pending(*numbers)
        self.command("XREADGROUP", "GROUP", self.group, consumer, "STREAMS", ..., ">")
        ids = (f"{n}-0" for n in numbers)
        self.site.ask("XCLAIM", self.name, self.group, consumer, 0, *ids, "IDLE", age * 1000)

    def holders(self):
        """Return the consumer of each entry that is not acked yet, by the entry's number."""
        rows = self.site.ask("XPENDING", self.name, self.group, "-", "+", 10**6)
        return {int(id.split(b"-")[0]): consumer.decode() for id, consumer, *_ in rows}

    def consumers(self):
        return [row[1].decode() for row in self.command("XINFO", "CONSUMERS", ..., self.group)]
