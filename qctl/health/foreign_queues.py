"""What --foreign adds: the queues of a survey, but for those of the client's own namespace."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qctl.connection.transport import Transport
from qctl.foreign import scan
from qctl.foreign.qctl_queues import OnPendingList
from qctl.foreign.scan import Scanned, Wanted
from qctl.health import survey
from qctl.health.read_server import Servers
from qctl.health.survey import Survey


class Others(NamedTuple):
    older_than: float | None
    wanted: Wanted = Wanted()

    def among(self, names: Sequence[str], match: str | None) -> "Others":
        return self._replace(wanted=Wanted(names, match))

    async def scan(self, transport: Transport) -> Scanned:
        found, namespace = await scan.scan(transport, self.wanted), transport.settings.namespace
        places = {
            place: keys
            for place, keys in found.places.items()
            if not (issubclass(place.system, OnPendingList) and place.prefix == namespace)
        }
        return replace(found, places=places)

    async def look(
        self, transport: Transport, servers: Servers, found: Scanned | None = None
    ) -> Survey:
        found = found or await self.scan(transport)
        return await survey.survey(transport, servers, found, self.wanted, self.older_than)
