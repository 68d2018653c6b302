"""Writes a Redis stream with a consumer group."""

from tests.support import servers
from tests.support.systems.base import Queue, as_bytes


class Stream(Queue):
    """A stream with a consumer group. Tests name entries by number: entry 1 has the id `1-0`."""

    system, default_prefix, cluster_prefix = "streams", "", ""
    group = "billing"

    def command(self, *words):
        """Run a Redis command, in which `...` stands for the stream's key."""
        key = as_bytes(self.name)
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
