"""Writes the Redis keys of RQ."""

import time
from datetime import UTC, datetime

from tests.support.systems.base import STUCK_AGE, Queue, as_bytes, flat


class RQ(Queue):
    system, default_prefix, cluster_prefix = "rq", "rq", "{rq}"
    requeues_at_front = False

    @property
    def pending_key(self):
        return self.key("queue")

    def key(self, part, name=None):
        return f"{self.prefix}:{part}:{name or self.name}"

    def declare(self):
        self.site.ask("SADD", f"{self.prefix}:queues", as_bytes(self.key("queue")))

    @staticmethod
    def stamp(seconds):
        """Format a Unix time as RQ stores it."""
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"

    def job(self, id, status, at, **more):
        """Return the HSET command that stores a job."""
        fields = {"status": status, "origin": as_bytes(self.name), "data": b"x\x9c\x80\x05not read"}
        fields |= {"description": f"mail.send('{id}')", "enqueued_at": self.stamp(at - 1)}
        if status != "queued":
            fields |= {"started_at": self.stamp(at), "last_heartbeat": self.stamp(at)}
        return "HSET", self.key("job", id), *flat(fields | {"worker_name": "w1"} | more)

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
