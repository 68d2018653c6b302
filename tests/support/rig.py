"""The main test helper: one queue on a real server."""

import contextlib
import json
import os
import re
import sys

import qctl
from qctl.format import keys as key_names
from qctl.testing.sandbox import wait_until
from tests.support import invariant, processes, servers
from tests.support.proxy import Proxy

# An interval whose ticks are in the years 2023 and 2050, so that no tick comes during a test.
RARELY = 850_000_000


def envelope(pid, payload=None, timestamp=1_700_000_000, **more):
    """Return the JSON envelope that a PHP producer would push."""
    fields = {"pid": pid, "queue": "jobs", "timestamp": timestamp, "payload": payload or {"n": pid}}
    return json.dumps(fields | more, separators=(",", ":"))


def claim_until_expired(queue, count=1):
    """Claim with the shortest lease, and wait until the lease has expired by the server's clock."""
    deadline = max(claim.lease_until for claim in queue.claim(lease=0.001, count=count))
    wait_until(lambda: queue.now() > deadline, "the lease to expire")


class Rig:
    """A queue that a test can reach through the library, the command line and its Redis keys.

    `queue` is the `qctl.Queue`, `redis` is a redis-py client of the node that has the queue, and
    `keys` has the name of each Redis key by part. The end of the `with` block runs
    `invariant.check`.

    A parameter `ids` is any iterable, so "abc" means the three ids a, b and c.
    """

    def __init__(self, url, name="jobs", namespace=None, seed_port=None):
        """Give `seed_port`, a Redis node's port, if the URL has none, as with Sentinel."""
        self.url, self.name = url, name
        self.namespace = namespace or f"t{os.urandom(6).hex()}"
        self.env = {"QCTL_URL": url, "QCTL_NAMESPACE": self.namespace}
        self.external_pushes = 0  # how many entries were pushed without qctl, or None if unknown
        self.is_broken = False  # set by a test that leaves the state broken on purpose
        self.seed_port = seed_port or servers.ports_of(url)[0]
        self.cleanup = contextlib.ExitStack()
        self._programs = contextlib.ExitStack()  # processes to end before the queue is checked
        self.client = self.cleanup.enter_context(qctl.connect(url, namespace=self.namespace))
        self.queue = self.client.queue(name)
        self.store = self.queue._source._store
        names = key_names.QueueKeys(self.namespace, name).all
        self.keys = dict(zip(("pending", *key_names.PARTS), names, strict=True))
        self.relocate()

    def relocate(self):
        """Point `port` and `redis` at the node that now has the queue, as after a slot move."""
        self.port = servers.port_of_key(self.seed_port, self.keys["pending"])
        self.redis = self.cleanup.enter_context(servers.client(self.port))

    def sibling(self, name):
        """Return a rig for another queue with the same URL and namespace."""
        return self.cleanup.enter_context(
            type(self)(self.url, name, self.namespace, self.seed_port)
        )

    def proxy(self):
        """Return a new `Proxy` in front of the node that has the queue."""
        return self.cleanup.enter_context(Proxy(self.port))

    def connect(self, url=None, **options):
        """Return the same queue through a new client, which may have another URL or options."""
        client = qctl.connect(url or self.url, namespace=self.namespace, **options)
        return self.cleanup.enter_context(client).queue(self.name)

    def qctl(self, *arguments, env=None, **options):
        """Run `qctl ARGUMENTS...` with this rig's URL and namespace."""
        return processes.qctl(*arguments, env=self.env | (env or {}), **options)

    def run(self, verb, *arguments, **options):
        """Run `qctl --json VERB QUEUE ARGUMENTS...` on this queue."""
        return self.qctl("--json", *verb.split(), self.name, *arguments, **options)

    def start(self, *arguments, env=None, **options):
        """Start `qctl ARGUMENTS...` in the background. Closing the rig kills the process."""
        process = processes.Background(
            [processes.QCTL, *arguments], self.env | (env or {}), **options
        )
        return self._programs.enter_context(contextlib.closing(process))

    def python(self, program):
        """Start Python source code in the background. Use the result in a `with` statement."""
        return contextlib.closing(processes.Background([sys.executable, "-c", program], self.env))

    def work(self, script, *flags, **options):
        """Start `qctl --json work` in the background, with a shell script as its job."""
        return self.start("--json", "work", self.name, *flags, "--", "sh", "-c", script, **options)

    def terminal(self, *arguments, **options):
        """Start `qctl ARGUMENTS...` on a pseudo-terminal."""
        terminal = processes.Terminal([processes.QCTL, *arguments], self.env, **options)
        return self.cleanup.enter_context(contextlib.closing(terminal))

    def fill(self, ids, **options):
        """Publish one message for each id, with the payload `{"n": ID}`."""
        self.queue.publish_many([(str(id), {"n": str(id)}) for id in ids], **options)

    def push(self, *entries):
        """Push raw entries, as another producer would."""
        self.redis.lpush(self.keys["pending"], *entries)
        if self.external_pushes is not None:
            self.external_pushes += len(entries)

    def claimed(self, ids, lease=60, **options):
        """Publish the ids and return their claims. Nothing else may be pending."""
        self.fill(ids)
        return self.queue.claim(lease=lease, count=len(ids), **options)

    def expire(self, *claims, ago=1):
        """Backdate the lease of each claim or receipt, so that it ended `ago` seconds ago."""
        deadline = self.now() - int(ago * 1000)
        receipts = [getattr(claim, "receipt", claim) for claim in claims]
        self.redis.zadd(self.keys["leases"], dict.fromkeys(receipts, deadline), xx=True)

    def age(self, claim, seconds):
        """Backdate a claim's start. The start is part of the receipt, so the receipt changes."""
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
        """Return the index record of each id."""
        return invariant.records(self.redis, self.keys)

    def age_ids(self, *ids):
        """Backdate the publish time of these ids to 1970. Without ids, backdate every id."""
        for id, record in self.records().items():
            if not ids or id.decode() in ids:
                self.redis.hset(self.keys["ids"], id, re.sub(rb"^(\S+) [0-9]+", rb"\1 1", record))

    def expired(self, ids, ago=1, **options):
        """Publish and claim the ids, backdate their leases, and return the expired claims."""
        claims = self.claimed(ids, **options)
        self.expire(*claims, ago=ago)
        return claims

    def failed(self, ids, reason="boom"):
        """Publish, claim and reject the ids, so that their messages are failed."""
        self.queue.reject(*self.claimed(ids), reason=reason)

    def make_due(self):
        """Backdate every delayed message so that it is due, and keep the order of the messages."""
        delayed = self.redis.zrange(self.keys["delayed"], 0, -1)
        self.redis.zadd(self.keys["delayed"], {token: n for n, token in enumerate(delayed, 1)})

    def set_next_tick(self, name, tick, **fields):
        """Move a schedule's next tick to this Unix time, and set any other fields of its record."""
        record = json.loads(self.redis.hget(self.keys["schedules"], f"record:{name}"))
        record |= {"next_tick": tick, **fields}
        self.redis.hset(self.keys["schedules"], f"record:{name}", json.dumps(record))
        self.redis.zadd(self.keys["ticks"], {name: 1000 * tick + record["offset_ms"]})

    def downgrade(self, version):
        """Remove the index, which leaves what format 1 or 2 stores."""
        first_lines = {id: record.partition(b"\n")[0] for id, record in self.records().items()}
        self.redis.delete(self.keys["ids"], self.keys["gaps"])
        if first_lines := {id: line for id, line in first_lines.items() if line}:
            self.redis.hset(self.keys["ids"], mapping=first_lines)
        self.redis.hset(self.keys["meta"], "version", version)

    def expire_key_locks(self):
        """Backdate every key lock, so that the next sweep removes the lock."""
        for order_entry in self.redis.zrangebyscore(self.keys["blocked"], 10, "+inf"):
            self.redis.zadd(self.keys["blocked"], {order_entry: 10})

    def ids_by_ordering_key(self):
        """Return the ids of each ordering key, in the order of their order entries."""
        found = {}
        for order_entry in self.redis.zrange(self.keys["tickets"], 0, -1):
            key, *_, id = order_entry.decode().split("\t", 4)
            found.setdefault(key, []).append(id)
        return found

    def add_duplicate_id(self, id, **options):
        """Add a second live message with this id, as a move of an imported copy would."""
        other = self.sibling(f"twin-{os.urandom(4).hex()}")
        other.queue.publish("twin", id=id, **options)
        first_line, location = self.records()[id.encode()].split(b"\n")[0], b"\np1"
        other.redis.hset(other.keys["ids"], id, first_line + location)
        other.queue.move(self.name, state="all")

    def far_sibling(self):
        """Return a sibling with a distant hash slot. On a cluster, it is on another shard."""
        slots = {f"to-{n}": key_names.QueueKeys(self.namespace, f"to-{n}").slot for n in range(50)}
        return self.sibling(max(slots, key=lambda name: abs(slots[name] - self.store.keys.slot)))

    def now(self):
        """Return the server's time in milliseconds."""
        seconds, microseconds = self.redis.time()
        return seconds * 1000 + microseconds // 1000

    def ids(self, state="pending"):
        """Return the ids of the messages in a state, or in every state if `state` is None."""
        return [message.id for message in self.queue.messages(state)]

    def counts(self):
        """Return the number of messages in each state that has any."""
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
        """Return the stored envelopes of each state."""
        return invariant.envelopes(self.redis, self.keys)

    def snapshot(self):
        """Return every stored value of the queue, so that a test can show that nothing changed."""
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
                invariant.check(self.redis, self.keys, self.external_pushes)
