"""Writes the Redis keys of asynq 0.26, as its source code describes them."""

import json
import time

from tests.support.systems.base import STUCK_AGE, Queue, as_bytes


def _field(number, value):
    """One string field of a Protocol Buffers message, of less than 16 KiB."""
    size = len(value)
    length = bytes([size]) if size < 128 else bytes([size % 128 + 128, size // 128])
    return bytes([8 * number + 2]) + length + value


class Asynq(Queue):
    system, default_prefix, cluster_prefix = "asynq", "asynq", "asynq"

    def key(self, part):
        return f"asynq:{{{self.name}}}:{part}"

    @property
    def pending_key(self):
        return self.key("pending")

    def declare(self):
        self.site.ask("SADD", "asynq:queues", as_bytes(self.name))

    def task(self, id, state, *more, error=b""):
        """Return the HSET command that stores a task."""
        retries = b"\x28\x19"  # field 5, a number
        payload = json.dumps([id, "x" * 200]).encode()
        message = _field(1, b"mail.send") + _field(2, payload) + _field(3, id.encode()) + retries
        return "HSET", self.key(f"t:{id}"), "msg", message + _field(7, error), "state", state, *more

    def server(self, name, *queues):
        key = f"asynq:servers:{{{name}:7:id}}"
        entries = (_field(5, _field(1, queue.encode()) + b"\x10\x01") for queue in queues)
        self.site.ask("SET", key, _field(1, name.encode()) + b"".join(entries))
        self.site.ask("ZADD", "asynq:servers", round(time.time()) + 10, key)
        return key

    def add_pending(self, *ids, age=0):
        since = time.time_ns() - age * 10**9
        self.site.send(*(self.task(id, "pending", "pending_since", since) for id in ids))
        self.site.ask("LPUSH", self.pending_key, *ids)

    def take(self, ids, age):
        commands = []
        for id, at in self._start_times(ids, age):
            commands += [self.task(id, "active"), ("LPUSH", self.key("active"), id)]
            commands.append(("ZADD", self.key("lease"), repr(at + 30), id))
        self.site.send(*commands)

    def fail(self, *ids):
        for id, at in self._start_times(ids, STUCK_AGE):
            task = self.task(id, "archived", error=b"boom")
            self.site.send(task, ("ZADD", self.key("archived"), repr(at), id))

    def revive(self, id):
        self.site.ask("ZADD", self.key("lease"), round(time.time()) + 30, id)

    def finish(self, id):
        self.site.send(("LREM", self.key("active"), 0, id), ("ZREM", self.key("lease"), id))

    def queued(self):
        return [id.decode() for id in self.site.ask("LRANGE", self.pending_key, 0, -1)[::-1]]
