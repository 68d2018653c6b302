"""The names of a queue's Redis keys.

The pending list is `NAMESPACE.queue.NAME`. Every other key is `qctl:PART:{PENDING_KEY}`, whose hash
tag puts it in the same cluster slot. docs/reference/format.md says what each part stores.
"""

import re

from qctl.errors import InvalidInput
from qctl.format import checks

# Scripts get these keys in this order, after the pending list. lua/lib/queue.lua and other Lua
# modules depend on the order.
PARTS = (
    "meta",
    "ids",
    "claims",
    "leases",
    "settled",
    "delayed",
    "waiting",
    "failed",
    "quarantine",
    "wake",
    "woken",
    "journal",
    "outcomes",
    "ended",
    "cancels",
    "tickets",  # order entries
    "followers",  # successors
    "blocked",
    "stats",
    "gaps",
    "waits",
    "endings",
    "workers",  # hot-path scripts get only the parts before this one
    "reports",
    "outbox",
    "arrived",
    "routes",
    "removals",
    "schedules",
    "ticks",
    "batches",
    "completions",
)
# These parts only wake blocked clients. Deleting them loses no data.
WAKEUP_PARTS = ("wake", "woken", "waits", "endings")

# A worker creates these parts for any queue name that it is given, even a misspelled one.
_WORKER_PARTS = ("workers", "reports")
# These parts store qctl's notes about the jobs of PHP workers.
_UTOPIA_PARTS = ("utopia-seen", "utopia-moved")
# These parts can outlive their queue, so they do not show that the queue exists.
_LEFTOVER_PARTS = ("arrived", "stats", "waits", "endings", *_UTOPIA_PARTS)

# Text in which every pair of braces is closed, not empty and not nested.
_BALANCED_BRACES = re.compile(r"[^{}]*(?:\{[^{}]+\}[^{}]*)*")
_COMPANION_KEY = re.compile(
    rf"qctl:(?P<part>{'|'.join(PARTS + _UTOPIA_PARTS)}):"
    r"(?:\{(?P<wrapped>[^{}]*)\}"  # a pending key that `companion_key` has wrapped in braces
    r"|(?P<tagged>.*\{.*))",  # or a pending key with its own hash tag
    re.DOTALL,
)


def check_name(what: str, name: str) -> str:
    """Check the name of a queue or a namespace, and return it."""
    checks.identifier(what, name, checks.MAX_NAME_BYTES)
    if "://" in name:
        raise InvalidInput(f"the {what} looks like a URL", "Give the URL with --url.")
    if not _BALANCED_BRACES.fullmatch(name):
        raise InvalidInput(
            f"the {what} has an empty, nested or unbalanced brace",
            "Braces mark a cluster hash tag, as in {billing}.",
        )
    return name


class QueueKeys:
    """The Redis keys of one queue. All are in the cluster slot of the pending list."""

    def __init__(self, namespace: str, name: str) -> None:
        check_name("namespace", namespace)
        check_name("queue name", name)
        self.pending = f"{namespace}.queue.{name}".encode()
        self.has_hash_tag = b"{" in self.pending
        from redis.crc import key_slot  # imported late, because a worker's child needs no Redis

        self.slot = key_slot(self.pending)
        self.all = (self.pending, *map(self.part, PARTS))
        # The keys that publish, claim, dispatch and ack need.
        self.hot_path = self.all[: 1 + PARTS.index("workers")]

    def part(self, part: str) -> bytes:
        """The Redis key of a part, such as "meta"."""
        return companion_key(self.pending, part)


def companion_key(key: bytes, part: str) -> bytes:
    """The name of qctl's own Redis key for `part`, in the same cluster slot as `key`."""
    return b"qctl:%s:%s" % (part.encode(), key if b"{" in key else b"{%s}" % key)


def pending_key_of(key: str, with_workers: bool = False) -> str:
    """The pending key of the queue that a companion key belongs to. Other keys are returned as is.

    Returns "" for a companion key that does not show that its queue exists, such as `arrived`,
    which outlives a delete. The keys that workers create count only if `with_workers` is true.
    """
    match = _COMPANION_KEY.fullmatch(key)
    if not match:
        return key
    if match["part"] in _LEFTOVER_PARTS or (match["part"] in _WORKER_PARTS and not with_workers):
        return ""
    return match["wrapped"] or match["tagged"] or ""


def escape_glob(text: str) -> str:
    """Escape text so that, in a SCAN pattern, it matches only itself."""
    return re.sub(r"[\\*?\[\]]", r"\\\g<0>", text)
