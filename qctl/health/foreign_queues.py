"""The queues that --foreign adds to `check` and `metrics`."""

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
    """Surveys all queues except the qctl and Utopia queues of the client's own namespace.

    The commands read those even without --foreign, and must not report them twice.
    """

    older_than: float | None
    selection: Wanted = Wanted()

    def restricted_to(self, names: Sequence[str], match: str | None) -> "Others":
        return self._replace(selection=Wanted(names, match))

    async def find(self, transport: Transport) -> Scanned:
        """Scan the keyspace for the queues."""
        scanned = await scan.scan(transport, self.selection)
        own_namespace = transport.settings.namespace
        locations = {
            location: keys
            for location, keys in scanned.places.items()
            if not (issubclass(location.system, OnPendingList) and location.prefix == own_namespace)
        }
        return replace(scanned, places=locations)

    async def read(
        self, transport: Transport, servers: Servers, scanned: Scanned | None = None
    ) -> Survey:
        """Survey the queues. To skip the scan, pass an earlier result of `find` as `scanned`."""
        scanned = scanned or await self.find(transport)
        return await survey.survey(transport, servers, scanned, self.selection, self.older_than)
