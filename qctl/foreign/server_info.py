"""Reads INFO for the facts about a server that limit a survey of one database."""

import re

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
