"""Reads INFO for the facts about a server that a survey needs."""

import re
from contextlib import suppress

from qctl.connection.transport import Call, Transport
from qctl.errors import Refused, Unavailable
from qctl.foreign.server import decode_name
from qctl.text import format_count

_NONEMPTY_DATABASE = re.compile(r"^db([0-9]+):keys=([1-9][0-9]*)", re.MULTILINE)


async def read_server_notes(transport: Transport) -> tuple[list[str], Unavailable | None]:
    """Returns notes on other databases with keys, and an error if the server is a stale replica."""
    notes = []
    stale_error = None
    for node in await transport.primaries():
        try:
            info = decode_name(await transport.run(Call(("INFO",), node=node)))
        except Refused:
            notes.append("INFO is denied, so qctl cannot tell whether other databases have keys")
            continue
        except Unavailable:  # the scan has already reported this node
            continue
        notes += (
            f"database {database} holds {format_count(int(key_count), 'key')}. "
            f"To survey it, end the URL with /{database}"
            for database, key_count in _NONEMPTY_DATABASE.findall(info)
            if int(database) != transport.settings.endpoint.db
        )
        if "master_link_status:down" in info:
            stale_error = Unavailable("this replica has lost its primary, so its figures are stale")
    return list(dict.fromkeys(notes)), stale_error


async def has_no_pattern_subscriber(transport: Transport) -> bool:
    """Whether it is certain that no client has run PSUBSCRIBE. A replica cannot tell."""
    with suppress(Refused, Unavailable):
        for node in await transport.primaries():
            lines = (await transport.run(Call(("INFO",), node=node))).split()
            if b"role:master" not in lines or b"pubsub_patterns:0" not in lines:
                return False
        return True
    return False
