"""The names of a queue's keys."""

import re

from redis.crc import key_slot

from qctl.errors import InvalidInput
from qctl.format import checks

# After the pending list, in the order in which lua/lib/queue.lua and other modules read KEYS.
PARTS = (
    *("meta", "ids", "claims", "leases", "settled", "delayed", "waiting", "failed", "quarantine"),
    *("wake", "woken", "journal", "outcomes", "ended", "cancels", "tickets", "followers"),
    *("blocked", "stats", "gaps", "waits", "endings"),
    *("workers", "reports", "outbox", "arrived", "routes", "removals"),
)
HINTS = ("wake", "woken", "waits", "endings")  # they hold nothing that would be lost with them
OF_WORKERS = ("workers", "reports")  # a worker makes these for any name that it is given

_ASIDE = ("utopia-seen", "utopia-moved")  # notes on the jobs of PHP workers
_NO_SIGNS = ("arrived", "stats", "waits", "endings", *_ASIDE)  # these can outlive their queue
_BALANCED = re.compile(r"[^{}]*(?:\{[^{}]+\}[^{}]*)*")
_OWN_KEY = re.compile(
    rf"qctl:({'|'.join(PARTS + _ASIDE)}):(?:\{{([^{{}}]*)\}}|(.*\{{.*))", re.DOTALL
)


def check_name(what: str, name: str) -> str:
    checks.label(what, name, checks.NAME_BYTES)
    if "://" in name:
        raise InvalidInput(f"the {what} looks like a URL", "Give the URL with --url.")
    if not _BALANCED.fullmatch(name):
        raise InvalidInput(
            f"the {what} has an empty, nested or unbalanced brace",
            "Braces mark a cluster hash tag, as in {billing}.",
        )
    return name


class Keys:
    """Every key of one queue. All lie in the cluster slot of its pending list."""

    def __init__(self, namespace: str, name: str) -> None:
        check_name("namespace", namespace)
        check_name("queue name", name)
        self.pending = f"{namespace}.queue.{name}".encode()
        self.tagged = b"{" in self.pending
        self.slot = key_slot(self.pending)
        self.all = (self.pending, *map(self.part, PARTS))
        self.usual = self.all[: 1 + PARTS.index("workers")]

    def part(self, part: str) -> bytes:
        return beside(self.pending, part)


def beside(key: bytes, part: str) -> bytes:
    """A key of qctl's own in the slot of this one."""
    return b"qctl:%s:%s" % (part.encode(), key if b"{" in key else b"{%s}" % key)


def pending_key_of(key: str, with_workers: bool = False) -> str:
    """The pending key that one of qctl's own keys belongs to. Any other key is returned as is.

    It is "" for a key that does not make its queue exist, such as the tokens that outlive a delete.
    """
    match = _OWN_KEY.fullmatch(key)
    if not match:
        return key
    is_sign = match[1] not in _NO_SIGNS and (with_workers or match[1] not in OF_WORKERS)
    return (match[2] or match[3] or "") if is_sign else ""


def literal(text: str) -> str:
    """A SCAN pattern that matches just this text."""
    return re.sub(r"[\\*?\[\]]", r"\\\g<0>", text)
