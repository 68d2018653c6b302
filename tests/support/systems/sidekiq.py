"""Writes the Redis keys of Sidekiq."""

import json
import time

from tests.support.systems.base import STUCK_AGE, Queue, as_bytes

# The arguments of every job. Decoding and encoding them again would change them.
ARGUMENTS = '[9007199254740993, [], {}, 1.0, "\\u00e9/"]'


class Sidekiq(Queue):
    """Each job that is taken gets a process of its own, whose host name is the job's id."""

    system, default_prefix, cluster_prefix = "sidekiq", "", "{shop}"
    removals, waits = ("hdel",), True

    def key(self, name):
        return f"{self.prefix}:{name}" if self.prefix else name

    @property
    def pending_key(self):
        return self.key(f"queue:{self.name}")

    def declare(self):
        self.site.ask("SADD", self.key("queues"), as_bytes(self.name))
        self.site.ask("SET", self.key("stat:processed:2026-12-31"), 1)

    def job(self, id, **more):
        members = {"queue": self.name, "class": "mail.send", "jid": id, "enqueued_at": time.time()}
        return json.dumps(members | more).removesuffix("}") + f',"args":{ARGUMENTS}}}'

    @staticmethod
    def identity(id):
        return f"{id}:7:0123456789ab"

    def process(self, id, seconds_left=60, quiet="false"):
        """Return the commands of a heartbeat, apart from those for the work hash."""
        key, info = self.key(self.identity(id)), json.dumps({"queues": [self.name]})
        return [
            ("SADD", self.key("processes"), self.identity(id)),
            ("HSET", key, "info", info, "quiet", quiet),
            ("EXPIRE", key, seconds_left),
        ]

    def work_key(self, id, ending="work"):
        return self.key(f"{self.identity(id)}:{ending}")

    def add_pending(self, *ids, **more):
        self.site.ask("LPUSH", self.pending_key, *(self.job(id, **more) for id in ids))

    def take(self, ids, age, ending="work"):
        seconds_left = 60 if age < 30 else 30
        commands = []
        for id, at in self._start_times(ids, age):
            record = json.dumps({"queue": self.name, "payload": self.job(id), "run_at": at})
            commands += self.process(id, seconds_left)
            commands.append(("HSET", self.work_key(id, ending), "thread", record))
            commands.append(("EXPIRE", self.work_key(id, ending), seconds_left))
        self.site.send(*commands)

    def fail(self, *ids, **more):
        for id, at in self._start_times(ids, STUCK_AGE):
            job = self.job(id, error_class="RuntimeError", error_message="boom", **more)
            self.site.ask("ZADD", self.key("dead"), repr(at), job)

    def revive(self, id):
        self.site.send(*self.process(id), ("EXPIRE", self.work_key(id), 60))

    def finish(self, id):
        self.site.ask("DEL", self.work_key(id))

    def stored(self):
        return [job.decode() for job in self.site.ask("LRANGE", self.pending_key, 0, -1)[::-1]]

    def queued(self):
        return [json.loads(job)["jid"] for job in self.stored()]
