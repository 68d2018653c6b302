"""A client's methods for the queues of any system, under any prefix. They load on first use."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING

from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.models import Duration, Path, Progress

if TYPE_CHECKING:
    from qctl.foreign.rescue import Rescue
    from qctl.foreign.stuck import Stuck
    from qctl.health.survey import Survey


class Surveying:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def survey(
        self,
        *queues: str,
        match: str | None = None,
        system: str | None = None,
        older_than: Duration | None = None,
        on_progress: Progress | None = None,
    ) -> Survey:
        """Count the jobs of every queue of every system that qctl knows. Writes nothing.

        `older_than` is how long a job must be held to be stuck, where only age can tell.
        """
        from qctl.foreign import scan
        from qctl.health import survey
        from qctl.health.read_server import Servers

        checks.callbacks(on_progress=on_progress)
        wanted, age = scan.Wanted(queues, match, system), age_of(older_than)
        found = await scan.scan(self._transport, wanted, on_progress)
        return await survey.survey(self._transport, Servers(self._transport), found, wanted, age)

    async def stuck(
        self,
        *queues: str,
        match: str | None = None,
        system: str | None = None,
        older_than: Duration | None = None,
        failed: bool = False,
        payloads: bool = False,
        on_problem: Callable[[QctlError], object] | None = None,
        on_note: Callable[[str], object] | None = None,
        on_progress: Progress | None = None,
    ) -> AsyncIterator[Stuck]:
        """The jobs that `survey` counts as stuck, or those that have `failed`, oldest first.

        With `on_problem`, a queue or a shard that cannot be read ends nothing. `on_note` hears what
        else limits the result.
        """
        from qctl.foreign import scan, stuck

        checks.flags(failed=failed, payloads=payloads)
        checks.callbacks(on_problem=on_problem, on_note=on_note, on_progress=on_progress)
        wanted, age = scan.Wanted(queues, match, system), age_of(older_than)
        found = await scan.scan(self._transport, wanted, on_progress)
        jobs = stuck.stuck(
            self._transport, found, wanted, age, failed, payloads, on_problem, on_note
        )
        async for job in jobs:
            yield job

    async def rescue(
        self,
        system: str,
        queue: str,
        *,
        prefix: str | None = None,
        group: str | None = None,
        older_than: Duration | None = None,
        ids: Iterable[str] | None = None,
        failed: bool = False,
        limit: int | None = None,
        to: str | None = None,
        ack_gone: bool = False,
        drop_consumers: bool = False,
        backup: Path | None = None,
        dry_run: bool = False,
        confirm: Callable[[Rescue], bool] | None = None,
        on_progress: Progress | None = None,
    ) -> Rescue:
        """Give a queue's stuck or `failed` jobs back to its own system's workers.

        `confirm` hears what it would do, with the `risk`, and can refuse. Each job is in the new
        file `backup` before it is moved. A stream needs `to`, `ack_gone` or `drop_consumers`.
        """
        from qctl.foreign import rescue
        from qctl.foreign.system import Choice

        checks.flags(
            failed=failed, ack_gone=ack_gone, drop_consumers=drop_consumers, dry_run=dry_run
        )
        checks.callbacks(confirm=confirm, on_progress=on_progress)
        checks.strings("name", [system, queue, *(n for n in (prefix, group, to) if n is not None)])
        chosen, age = frozenset(checks.strings("ids", ids)), age_of(older_than)
        if to == "" or "" in chosen or (ids is not None and not chosen):
            raise InvalidInput("the consumer, an id or the ids are empty", "Is a variable unset?")
        most = math.inf if limit is None else checks.whole("limit", limit)
        path = None if backup is None else checks.path("backup", backup)
        found = await rescue.locate(self._transport, system, queue, prefix, group, on_progress)
        choice = Choice(
            (0 if failed else found.least_age) if age is None else age,
            bool(failed),
            chosen,
            "dry run" if dry_run else "rescue",
            *(to, bool(ack_gone), bool(drop_consumers)),
        )
        return await rescue.rescue(found, choice, most, path, confirm, on_progress)


def age_of(older_than: Duration | None) -> float | None:
    return None if older_than is None else checks.offset("age", older_than) / 1000
