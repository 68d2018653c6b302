"""What to say of a queue that is not there: it is most often a typo or the wrong namespace."""

import difflib
import math
from contextlib import suppress

from qctl.connection.transport import Transport
from qctl.errors import NotFound, Refused
from qctl.foreign.utopia import state as utopia
from qctl.monitor import overview
from qctl.ops import discover


async def expect(transport: Transport, name: str | None) -> None:
    """Raise NotFound unless there is such a queue or, with no name, any."""
    if name is None:
        exists = bool(await overview.names(transport))
    else:
        exists = (await overview.look(transport, name)).exists
    if not exists:
        raise await error(transport, name or "")


async def error(transport: Transport, name: str = "", until: float = math.inf) -> NotFound:
    """The search for near names ends at the monotonic time `until`."""
    namespace, found = transport.settings.namespace, set()
    with suppress(Refused):  # no right to SCAN
        found = await discover.everywhere(transport, until)
        for theirs in utopia.NAMESPACES:
            found |= {(theirs, queue) for queue in await utopia.names(transport, theirs, until)}
    near = difflib.get_close_matches(name, sorted({q for ns, q in found if ns == namespace}))
    elsewhere = sorted({ns for ns, queue in found if ns != namespace and name in ("", queue)})
    hints = [f"Did you mean {' or '.join(near)}?"] if near else []
    if elsewhere:
        hints.append(f"Try {' or '.join(f'--namespace {ns}' for ns in elsewhere[:3])}.")
    what = f"queue named {name}" if name else "queues"
    return NotFound(f"namespace {namespace} has no {what}", " ".join(hints))
