"""Names the failed and quarantined messages that block their keys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qctl.connection.store import Store
from qctl.format import reasons, tickets
from qctl.models import State
from qctl.ops.filters import Filter
from qctl.ops.walks import StreamWalk

_MOST_PAGES = 10  # of a stream, so that a look at a queue stays quick


@dataclass(frozen=True, slots=True)
class Blocked:
    """A key, and the failed or quarantined message that blocks it."""

    key: str
    id: str
    state: str
    reason: str | None = None


def parse(flat: Sequence[bytes]) -> tuple[Blocked, ...]:
    """From tickets, each followed by its score in `blocked`."""
    return tuple(
        Blocked(t.key, t.id, State.FAILED if float(score) == tickets.FAILED else State.QUARANTINED)
        for t, score in zip(map(tickets.parse, flat[::2]), flat[1::2], strict=True)
    )


async def with_reasons(store: Store, flat: Sequence[bytes]) -> tuple[Blocked, ...]:
    """As `parse`. A reason is None if thousands of other failures have come before its own."""
    blocked, found = parse(flat), dict[bytes, str]()
    for state in {each.state for each in blocked}:
        wanted = {t: b.id for t, b in zip(flat[::2], blocked, strict=True) if b.state == state}
        # A message fails after its ticket was drawn.
        earliest = min(map(tickets.drawn_at, wanted))
        ids = Filter(ids=set(filter(None, wanted.values())))
        pages = StreamWalk(store, State(state), ids, False, b"%d" % earliest).pages()
        for _ in range(_MOST_PAGES):
            if wanted.keys() <= found.keys() or (page := await anext(pages, None)) is None:
                break
            found |= {entry.ticket: reasons.summary(entry.message.reason or "") for entry in page}
    return tuple(replace(b, reason=found.get(t)) for t, b in zip(flat[::2], blocked, strict=True))
