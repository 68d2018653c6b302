"""Writes the Redis keys of Dramatiq."""

import json
import time

from tests.support.systems.base import STUCK_AGE, Queue


class Dramatiq(Queue):
    """Each message that is taken gets a worker of its own, named after the message."""

    system, default_prefix, cluster_prefix = "dramatiq", "dramatiq", "{shop}"
    requeues_at_front, removals = False, ("srem",)

    @property
    def pending_key(self):
        return f"{self.prefix}:{self.name}"

    def beat(self, worker, at):
        return "ZADD", f"{self.prefix}:__heartbeats__", round(1000 * at), worker

    def acks_key(self, id, part=""):
        return f"{self.prefix}:__acks__.w-{id}.{self.name}{part}"

    def declare(self):
        self.site.send(self.beat("producer", time.time()))

    def message(self, id, part="", **options):
        """Return the HSET command that stores a message."""
        members = {"actor_name": "mail.send", "args": [2**53 + 1, []], "message_id": id}
        members |= {"message_timestamp": round(1000 * time.time()), "options": options}
        return "HSET", f"{self.pending_key}{part}.msgs", f"r-{id}", json.dumps(members)

    def add_pending(self, *ids, part="", **options):
        self.site.send(*(self.message(id, part, **options) for id in ids))
        self.site.ask("RPUSH", self.pending_key + part, *(f"r-{id}" for id in ids))

    def take(self, ids, age, part="", **options):
        commands = []
        for id, at in self._start_times(ids, age):
            commands += [self.message(id, part, **options), self.beat(f"w-{id}", at)]
            commands.append(("SADD", self.acks_key(id, part), f"r-{id}"))
        self.site.send(*commands)

    def fail(self, *ids):
        for id, at in self._start_times(ids, STUCK_AGE):
            self.site.send(
                self.message(id, ".XQ", traceback="Traceback:\nRuntimeError: boom\n"),
                ("ZADD", f"{self.pending_key}.XQ", round(1000 * at), f"r-{id}"),
            )

    def revive(self, id):
        self.site.send(self.beat(f"w-{id}", time.time()))

    def finish(self, id):
        self.site.send(("DEL", self.acks_key(id)), ("HDEL", f"{self.pending_key}.msgs", f"r-{id}"))

    def queued(self, part=""):
        ids = self.site.ask("LRANGE", self.pending_key + part, 0, -1)
        return [id.decode().removeprefix("r-") for id in ids]
