"""One queue on one real server, as a test sees it: by library, by command and by raw key."""

import contextlib
import json
import os
import re
import sys

import qctl
from qctl.format import keys as key_names
from tests.support import invariant, processes, servers
from tests.support.proxy import Proxy


def envelope(pid, payload=None, timestamp=1_700_000_000, **more):
    """What a PHP producer would push."""
    fields = {"pid": pid, "queue": "jobs", "timestamp": timestamp, "payload": payload or {"n": pid}}
    return json.dumps(fields | more, separators=(",", ":"))


class Rig:
    def __init__(self, url, name="jobs", namespace=None, seed_port=None):
        """`seed_port` is a server to ask for raw access, where the URL does not name one."""
        self.url, self.name = url, name
        self.namespace = namespace or f"t{os.urandom(6).hex()}"
        self.env = {"QCTL_URL": url, "QCTL_NAMESPACE": self.namespace}
        self.foreign = 0
        self.is_broken = False  # set by a test that leaves the state broken on purpose
        self.seed_port = seed_port or servers.ports_of(url)[0]
        self.cleanup = contextlib.ExitStack()
        self._programs = contextlib.ExitStack()  # they end before the queue is checked
        self.client = self.cleanup.enter_context(qctl.connect(url, namespace=self.namespace))
        self.queue = self.client.queue(name)
        self.store = self.queue._source._store
        names = key_names.QueueKeys(self.namespace, name).all
        self.keys = dict(zip(("pending", *key_names.PARTS), names, strict=True))
        self.relocate()

    def relocate(self):
        self.port = servers.port_of_key(self.seed_port, self.keys["pending"])
        self.redis = self.cleanup.enter_context(servers.client(self.port))

    def sibling(self, name):
        return self.cleanup.enter_context(
            type(self)(self.url, name, self.namespace, self.seed_port)
        )

    def proxy(self):
        return self.cleanup.enter_context(Proxy(self.port))

    def connect(self, url=None, **options):
        """The same queue through another client."""
        client = qctl.connect(url or self.url, namespace=self.namespace, **options)
        return self.cleanup.enter_context(client).queue(self.name)

    def qctl(self, *arguments, env=None, **options):
        return processes.qctl(*arguments, env=self.env | (env or {}), **options)

    def run(self, verb, *arguments, **options):
        """`qctl --json VERB QUEUE ARGUMENTS...`"""
        return self.qctl("--json", *verb.split(), self.name, *arguments, **options)

    def start(self, *arguments, env=None, **options):
        process = processes.Background(
            [processes.QCTL, *arguments], self.env | (env or {}), **options
        )
        return self._programs.enter_context(contextlib.closing(process))

    def python(self, program):
        return contextlib.closing(processes.Background([sys.executable, "-c", program], self.env))

    def work(self, script, *flags, **options):
        """A worker whose job is a shell script."""
        return self.start("--json", "work", self.name, *flags, "--", "sh", "-c", script, **options)

    def terminal(self, *arguments, **options):
        terminal = processes.Terminal([processes.QCTL, *arguments], self.env, **options)
        return self.cleanup.enter_context(contextlib.closing(terminal))

    def fill(self, ids, **options):
        self.queue.publish_many([(str(id), {"n": str(id)}) for id in ids], **options)

    def push(self, *entries):
        """Push raw entries, as another producer would."""
        self.redis.lpush(self.keys["pending"], *entries)
        self.foreign = None if self.foreign is None else self.foreign + len(entries)

    def claimed(self, ids, lease=60, **options):
        """Publish to an empty queue, and claim it all."""
        self.fill(ids)
        return self.queue.claim(lease=lease, count=len(ids), **options)

    def expire(self, *claims, ago=1):
        """Backdate deadlines, all to the same instant."""
        deadline = self.now() - int(ago * 1000)
        receipts = [getattr(claim, "receipt", claim) for claim in claims]
        self.redis.zadd(self.keys["leases"], dict.fromkeys(receipts, deadline), xx=True)

    def age(self, claim, seconds):
        """Backdate a claim's start, which is in its receipt."""
        old, new = claim.receipt, f"{int(claim.receipt[:16]) - seconds * 10**6}{claim.receipt[16:]}"
        for suffix in ("", ":envelope"):
            self.redis.hset(
                self.keys["claims"],
                new + suffix,
                self.redis.hget(self.keys["claims"], old + suffix),
            )
        self.redis.zadd(self.keys["leases"], {new: self.redis.zscore(self.keys["leases"], old)})
        self.redis.hdel(self.keys["claims"], old, f"{old}:envelope")
        self.redis.zrem(self.keys["leases"], old)
        record = self.redis.hget(self.keys["ids"], claim.id)
        self.redis.hset(self.keys["ids"], claim.id, record.replace(old.encode(), new.encode()))

    def records(self):
        return invariant.records(self.redis, self.keys)

    def age_ids(self, *ids):
        """Backdate the publish of these ids, or of all, to 1970."""
        for id, record in self.records().items():
            if not ids or id.decode() in ids:
                self.redis.hset(self.keys["ids"], id, re.sub(rb"^(\S+) [0-9]+", rb"\1 1", record))

    def expired(self, ids, ago=1, **options):
        claims = self.claimed(ids, **options)
        self.expire(*claims, ago=ago)
        return claims

    def failed(self, ids, reason="boom"):
        self.queue.reject(*self.claimed(ids), reason=reason)

    def make_due(self):
        """Backdate every delayed message, keeping their order."""
        delayed = self.redis.zrange(self.keys["delayed"], 0, -1)
        self.redis.zadd(self.keys["delayed"], {token: n for n, token in enumerate(delayed, 1)})

    def end_holds(self):
        """Backdate the hold of every key whose head was removed."""
        for ticket in self.redis.zrangebyscore(self.keys["blocked"], 10, "+inf"):
            self.redis.zadd(self.keys["blocked"], {ticket: 10})

    def turns(self):
        """Each key's ids, in order."""
        found = {}
        for ticket in self.redis.zrange(self.keys["tickets"], 0, -1):
            key, *_, id = ticket.decode().split("\t", 4)
            found.setdefault(key, []).append(id)
        return found

    def twin(self, id, **options):
        """Bring in a second live message with this id, as a move of an imported copy does."""
        other = self.sibling(f"twin-{os.urandom(4).hex()}")
        other.queue.publish("twin", id=id, **options)
        head, place = self.records()[id.encode()].split(b"\n")[0], b"\np1"
        other.redis.hset(other.keys["ids"], id, head + place)
        other.queue.move(self.name, state="all")

    def far_sibling(self):
        """On a cluster, it is on another shard."""
        slots = {f"to-{n}": key_names.QueueKeys(self.namespace, f"to-{n}").slot for n in range(50)}
        return self.sibling(max(slots, key=lambda name: abs(slots[name] - self.store.keys.slot)))

    def now(self):
        seconds, microseconds = self.redis.time()
        return seconds * 1000 + microseconds // 1000

    def ids(self, state="pending"):
        return [message.id for message in self.queue.messages(state)]

    def counts(self):
        """The states that hold any message."""
        summary = self.queue.inspect()
        states = ("pending", "delayed", "claimed", "failed", "quarantined")
        return {state: count for state in states if (count := getattr(summary, state))}

    def consume(self):
        """Claim and ack everything, and return the claims."""
        taken = []
        while claims := self.queue.claim(lease=60, count=1000):
            self.queue.ack(*claims)
            taken += claims
        return taken

    def envelopes(self):
        return invariant.envelopes(self.redis, self.keys)

    def snapshot(self):
        """Every stored value of the queue, for showing that nothing changed."""
        readers = {
            b"list": lambda key: self.redis.lrange(key, 0, -1),
            b"hash": self.redis.hgetall,
            b"zset": lambda key: self.redis.zrange(key, 0, -1, withscores=True),
            b"stream": self.redis.xrange,
        }
        return {
            part: readers.get(self.redis.type(key), self.redis.get)(key)
            for part, key in self.keys.items()
        }

    def __enter__(self):
        return self

    def __exit__(self, error, *details):
        with self.cleanup:
            self._programs.close()
            if not (error or self.is_broken):
                invariant.check(self.redis, self.keys, self.foreign)
