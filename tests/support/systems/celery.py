"""Writes the Redis keys of Celery."""

import base64
import json
import time

from tests.support.systems.base import Queue, as_bytes, flat


class Celery(Queue):
    system, default_prefix, cluster_prefix = "celery", "", "{shop}"
    removals = ("zrem", "hdel")

    @property
    def pending_key(self):
        return self.prefix + self.name

    def declare(self):
        self.bind(self.name, self.name)

    def bind(self, exchange, routing_key, pattern="", queue=None, separator="\x06\x16"):
        """Add a kombu binding from an exchange to a queue, by default to this queue."""
        member = separator.join([routing_key, pattern, queue or self.name])
        self.site.ask("SADD", f"{self.prefix}_kombu.binding.{exchange}", as_bytes(member))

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
                ("HSET", f"{self.prefix}unacked", *flat(entries)),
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
