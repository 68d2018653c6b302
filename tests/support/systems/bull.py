"""Writes the Redis keys of BullMQ and of classic Bull."""

import json

from tests.support.systems.base import STUCK_AGE, Queue, flat


class BullMQ(Queue):
    system, default_prefix, cluster_prefix = "bullmq", "bull", "{bull}"

    @property
    def pending_key(self):
        return self.key("wait")

    def key(self, part):
        return f"{self.prefix}:{self.name}:{part}"

    def declare(self, version="bullmq:6.9.0"):
        self.site.ask("HSET", self.key("meta"), "opts.maxLenEvents", 10000, "version", version)

    def job(self, id, **more):
        """Return the HSET command that stores a job."""
        fields = {"name": "mail.send", "data": json.dumps([id]), "opts": "{}", "timestamp": 1}
        return "HSET", self.key(id), *flat(fields | more)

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


class Bull(BullMQ):
    system, waits = "bull", True

    def declare(self):
        self.site.ask("SET", self.key("id"), 0)
