"""Writes the Redis keys of Laravel."""

import json
import time

from tests.support.systems.base import Queue

DATA = '{"big":9007199254740993,"none":[],"attempts":7,"command":"O:4:\\"Mail\\":0:{}"}'


class Laravel(Queue):
    system, default_prefix, cluster_prefix = "laravel", "laravel_database_", "{shop}"
    requeues_at_front, removals = False, ("zrem",)

    @property
    def pending_key(self):
        return f"{self.prefix}queues:{self.name}"

    def declare(self):
        """An empty queue has no key, so add a job that is due in a day."""
        self.site.ask("ZADD", f"{self.pending_key}:delayed", time.time() + 86400, self.job("later"))

    def job(self, id, **more):
        members = {"uuid": id, "displayName": "mail.send", "job": "Handler@call", "attempts": 0}
        return f'{{"data":{DATA},' + json.dumps(members | more).removeprefix("{")

    def add_pending(self, *ids, **more):
        more = {"createdAt": round(time.time())} | more
        self.site.ask("RPUSH", self.pending_key, *(self.job(id, **more) for id in ids))

    def take(self, ids, age, **more):
        pairs = (
            (repr(at + 90), self.job(id, attempts=1, **more))
            for id, at in self._start_times(ids, age)
        )
        self.site.send(*(("ZADD", f"{self.pending_key}:reserved", *pair) for pair in pairs))

    def revive(self, id):
        self.hold(id)

    def finish(self, id):
        self.site.ask("ZREM", f"{self.pending_key}:reserved", self.job(id, attempts=1))

    def stored(self):
        return [job.decode() for job in self.site.ask("LRANGE", self.pending_key, 0, -1)]

    def queued(self):
        return [json.loads(job)["uuid"] for job in self.stored()]
