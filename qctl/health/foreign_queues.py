"""The queues that --foreign adds to `check` and `metrics`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qctl.connection.transport import Transport
from qctl.foreign import scan
from qctl.foreign.qctl_queues import NamespacedQueue
from qctl.foreign.scan import QueueSelection, ScanResult
from qctl.health import survey
from qctl.health.read_server import ServerReader
from qctl.health.survey import Survey


class ForeignQueueSource(NamedTuple):
    """Surveys all queues except the qctl and Utopia queues of the client's own namespace.

    The commands read those even without --foreign, and must not report them twice.
    """

    older_than: float | None
    selection: QueueSelection = QueueSelection()

    def restricted_to(self, names: Sequence[str], match: str | None) -> "ForeignQueueSource":
        return self._replace(selection=QueueSelection(names, match))

    async def find(self, transport: Transport) -> ScanResult:
        """Scan the keyspace for the queues."""
        scanned = await scan.scan_database(transport, self.selection)
        own_namespace = transport.settings.namespace
        locations = {
            location: keys
            for location, keys in scanned.detected.items()
            if not (
                issubclass(location.queue_class, NamespacedQueue)
                and location.prefix == own_namespace
            )
        }
        return replace(scanned, detected=locations)

    async def read(
        self, transport: Transport, servers: ServerReader, scanned: ScanResult | None = None
    ) -> Survey:
        """Survey the queues. To skip the scan, pass an earlier result of `find` as `scanned`."""
        scanned = scanned or await self.find(transport)
        return await survey.run_survey(transport, servers, scanned, self.selection, self.older_than)
