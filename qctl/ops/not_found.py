"""What to say of a queue that is not there: it is most often a typo or the wrong namespace."""

import difflib
import time
from contextlib import suppress

from qctl.connection.scan import ShardsDown
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import NotFound, Refused
from qctl.foreign.system import Sample
from qctl.foreign.utopia import detect
from qctl.foreign.utopia import state as utopia
from qctl.foreign.utopia.state import Stock
from qctl.ops import discover
from qctl.storage.summary import Summary, summary


async def expect(transport: Transport, name: str | None) -> None:
    """Raise NotFound unless there is such a queue or, with no name, any."""
    if name is None:
        found = await discover.names(transport)
        if found.down and not found.names:
            raise found.down
        exists = bool(found.names)
    else:
        exists = await _exists(Store(transport, name))
    if not exists:
        raise await error(transport, name or "")


async def expect_used(store: Store) -> None:
    """As `expect`, but a queue of PHP workers exists even while it is empty."""
    if await _exists(store):
        return
    with suppress(Refused):  # an ACL need not cover their keys
        if await utopia.was_used(store):
            return
    raise await error(store.transport, store.name)


async def _exists(store: Store) -> bool:
    """A queue that cannot be read counts as there. The command that follows says why."""
    try:
        counts = await summary(store)
        return counts.exists or bool((stock := await stock_of(store, counts)) and stock.exists)
    except Refused:
        return True


async def stock_of(store: Store, counts: Summary, jobs: Sample | None = None) -> Stock | None:
    """What PHP workers hold. `jobs` are the jobs keys that a scan has met, if there was one.

    A queue with no other key may still have jobs keys, which only a scan finds.
    """
    stock = await utopia.stock(store, jobs)
    if jobs is None and not (counts.exists or (stock and stock.exists)):
        return await utopia.stock(store, await detect.job_keys(store))
    return stock


async def error(transport: Transport, name: str = "", seconds: float = 2) -> NotFound:
    """The search for near names ends after that many `seconds`."""
    namespace, found = transport.settings.namespace, set()
    with suppress(Refused, ShardsDown):  # the first is for no right to SCAN
        async for sign in discover.everywhere(transport, time.monotonic() + seconds):
            found.add((sign.prefix, sign.name))
    near = difflib.get_close_matches(name, sorted({q for ns, q in found if ns == namespace}))
    elsewhere = sorted({ns for ns, queue in found if ns != namespace and name in ("", queue)})
    hints = [f"Did you mean {' or '.join(near)}?"] if near else []
    if elsewhere:
        hints.append(f"Try {' or '.join(f'--namespace {ns}' for ns in elsewhere[:3])}.")
    if any(character in name for character in "*?"):
        hints.append("For a pattern, use --match.")
    if not (name or found):
        hints.append("qctl survey finds those of other systems.")
    return not_found(namespace, name, " ".join(hints))


def not_found(namespace: str, name: str, hint: str = "") -> NotFound:
    what = f"queue named {name}" if name else "queues"
    return NotFound(f"namespace {namespace} has no {what}", hint)


def unmatched(transport: Transport, glob: str) -> NotFound:
    return NotFound(f"namespace {transport.settings.namespace} has no queue that matches {glob}")
