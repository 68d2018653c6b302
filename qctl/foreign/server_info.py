"""What a server has to say of itself, beside the keys of one database."""

import re

from qctl.connection.transport import Call, Transport
from qctl.errors import Refused, Unavailable
from qctl.foreign.server import name_of
from qctl.text import counted

_DATABASES = re.compile(r"^db([0-9]+):keys=([1-9][0-9]*)", re.MULTILINE)


async def surroundings(transport: Transport) -> tuple[list[str], Unavailable | None]:
    """Notes on other databases, and what makes the figures of this one worthless."""
    notes, stale = [], None
    for node in await transport.primaries():
        try:
            info = name_of(await transport.run(Call(("INFO",), node=node)))
        except Refused:
            notes.append("INFO is denied, so whether other databases hold keys is unknown")
            continue
        except Unavailable:  # the scan has said so
            continue
        notes += (
            f"database {number} holds {counted(int(count), 'key')}. "
            f"To survey it, end the URL with /{number}"
            for number, count in _DATABASES.findall(info)
            if int(number) != transport.settings.endpoint.db
        )
        if "master_link_status:down" in info:
            stale = Unavailable("this replica has lost its primary, so its figures are stale")
    return list(dict.fromkeys(notes)), stale
