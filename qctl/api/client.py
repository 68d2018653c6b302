"""The public face of one namespace. Parts that a publish does not need load on first use."""

from __future__ import annotations

import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, Self, TypeVar

import qctl
from qctl import ops, storage
from qctl.api.queue import Queue
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError, keeping
from qctl.format import checks
from qctl.models import SWEEP_BATCH, Duration, Path, Progress, When, Where

if TYPE_CHECKING:
    from qctl.health.check import Checked
    from qctl.health.finding import Finding
    from qctl.health.foreign_queues import Others
    from qctl.health.overview import Overview
    from qctl.health.survey import Survey
    from qctl.input.thresholds import Given
    from qctl.ops.rescue import Rescue
    from qctl.ops.stuck import Stuck

T = TypeVar("T")


class Client:
    """The queues of one namespace. Get it from `connect`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @property
    def namespace(self) -> str:
        return self._transport.settings.namespace

    @property
    def address(self) -> str:
        """The hosts and ports or the socket that the URL names, and any database. No password."""
        endpoint = self._transport.settings.endpoint
        path = [endpoint.master, endpoint.db]
        return "/".join([",".join(map(str, endpoint.addresses)), *map(str, filter(None, path))])

    def queue(self, name: str) -> Queue:
        """A queue. It comes to exist with its first write."""
        return Queue(Store(self._transport, name))

    async def queues(
        self, *, match: str | None = None, max_time: Duration | None = None
    ) -> list[str]:
        """The names of the queues that have any key, found by SCAN on every primary.

        With `match`, those that this glob matches. With `max_time`, those that are found within it.
        """
        from qctl.ops import discover

        limit = math.inf if max_time is None else checks.seconds("max_time", max_time)
        found = await discover.names(self._transport, time.monotonic() + limit)
        names, down, *_ = discover.matching(found, match)
        return _whole(names, down)

    async def expect(self, queue: str | None = None) -> None:
        """Raise `NotFound`, naming near matches, unless this queue exists or, with no name, any."""
        from qctl.ops import not_found

        await not_found.expect(self._transport, None if queue is None else self.queue(queue).name)

    async def inspect(self, *queues: str, match: str | None = None) -> list[Overview]:
        """The figures and the findings of these queues, or of all."""
        from qctl.health import overview
        from qctl.health.read_server import Servers

        names, servers = self._named(queues, match), Servers(self._transport)
        return _whole(*await overview.of(self._transport, servers, names, match))

    def _named(self, queues: Sequence[str], match: str | None) -> list[str]:
        if queues and match is not None:
            raise InvalidInput("give either names of queues or a pattern")
        return [self.queue(name).name for name in queues]

    def messages(
        self,
        state: str | None = None,
        *,
        match: str | None = None,
        ids: Iterable[str] | None = None,
        reason: str | None = None,
        owner: str | None = None,
        since: When | None = None,
        until: When | None = None,
        where: Where | None = None,
        grep: str | bytes | None = None,
        key: str | None = None,
        payloads: bool = False,
        on_problem: Callable[[QctlError], object] | None = None,
        on_progress: Progress | None = None,
    ) -> AsyncIterator[tuple[str, qctl.Message]]:
        """`Queue.messages` of every queue, each with its queue's name, and with Utopia's lists.

        With `on_problem`, a queue or a shard that cannot be read ends nothing.
        """
        from qctl.ops import all_queues

        checks.flags(payloads=payloads)
        checks.callbacks(on_problem=on_problem, on_progress=on_progress)
        wanted = storage.filters.filter_of(ids, reason, since, until, where, grep, key, owner=owner)
        queues = all_queues.Queues(self._transport, match, on_problem)
        return all_queues.messages(queues, state, wanted, payloads, on_progress)

    async def workers(
        self, *, match: str | None = None, on_problem: Callable[[QctlError], object] | None = None
    ) -> list[storage.worker_reports.Report]:
        """`Queue.workers` of every queue."""
        from qctl.ops import all_queues

        checks.callbacks(on_problem=on_problem)
        return await all_queues.reports(all_queues.Queues(self._transport, match, on_problem))

    def log(
        self,
        *queues: str,
        match: str | None = None,
        ids: Iterable[str] | None = None,
        since: When | None = None,
        follow: bool = False,
        on_problem: Callable[[QctlError], object] | None = None,
    ) -> AsyncIterator[storage.journal.Event]:
        """`Queue.log` of these queues, or of all, in order of time."""
        from qctl.ops.log import Log

        checks.flags(follow=follow)
        checks.callbacks(on_problem=on_problem)
        names, wanted = self._named(queues, match), storage.filters.filter_of(ids, since=since)
        return Log(self._transport, names, match, wanted, on_problem).events(follow)

    async def drain(
        self,
        *queues: str,
        match: str | None = None,
        batch: int = SWEEP_BATCH,
        limit: int | None = None,
        max_time: Duration = 300,
        older_than: Duration | None = None,
        owner: str | None = None,
        force: bool = False,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> dict[str, qctl.Reclaimed | QctlError]:
        """Drain these queues, or all, in turns. One that fails has its error as its result.

        So does a queue that is named and does not exist.
        """
        from qctl.ops import discover, not_found

        choice = ops.reclaim.Choice(older_than, owner, force)
        results: dict[str, qctl.Reclaimed | QctlError] = {}
        stores = []
        names, down = self._named(queues, match), None
        if not names:
            names, down, *_ = discover.matching(await discover.names(self._transport), match)
        transport = self._transport.impatient() if down else self._transport
        for name in dict.fromkeys(names):
            try:
                stores.append(Store(transport, name))
            except InvalidInput as error:  # another client has made a key of that name
                results[name] = error
        with keeping(results):
            await ops.drain.drain(
                stores, results, batch, limit, max_time, choice, dry_run, on_progress
            )
            for store in stores if queues else ():
                if results[store.name] == ops.reclaim.Reclaimed():
                    try:
                        await not_found.expect_used(store)
                    except QctlError as error:
                        results[store.name] = error
        return _whole(results, down)

    async def check(
        self,
        *queues: str,
        match: str | None = None,
        max_pending: Given = None,
        max_age: Given = None,
        max_expired: Given = None,
        max_failed: Given = None,
        max_quarantined: Given = None,
        max_blocked_keys: Given = None,
        max_job_time: Given = None,
        min_workers: Given = None,
        max_pause: Given = None,
        max_ids: Given = None,
        max_missing: Given = None,
        unreachable: Literal["unknown", "critical"] = "unknown",
        foreign: bool = False,
        older_than: Duration | None = None,
    ) -> Checked:
        """Sum up the findings of these queues, or of all, as one status.

        A threshold is a critical bound, a pair that warns at its first, or "off". It replaces only
        its own default or stored value. `foreign` adds all other queues that `survey` finds.
        """
        from qctl.health.check import check
        from qctl.input import thresholds

        given = thresholds.among(locals())
        if unreachable not in ("unknown", "critical"):
            raise InvalidInput("unreachable is unknown or critical")
        names = checks.strings("queues", queues) if match is None else self._named(queues, match)
        others = _others(foreign, older_than)
        return await check(self._transport, names, match, given, unreachable, others)

    async def doctor(self) -> list[Finding]:
        """The findings of every queue, and also whether each server's setup is safe for queues."""
        from qctl.health import doctor

        return await doctor.examine(self._transport)

    async def metrics(self, *, foreign: bool = False, older_than: Duration | None = None) -> str:
        """Every queue's figures, in Prometheus's text format. `foreign` is as in `check`."""
        from qctl.health import exporter

        return await exporter.text(self._transport, _others(foreign, older_than))

    async def serve_metrics(
        self,
        port: int,
        host: str = "127.0.0.1",
        *,
        foreign: bool = False,
        older_than: Duration | None = None,
    ) -> int:
        """Serve `metrics` from a thread until the process ends. Returns the port; 0 picks one."""
        from qctl.health import exporter

        checks.label("host", host, checks.NAME_BYTES)
        checks.whole("port", port, 65535, least=0)
        return exporter.serve(self._transport, host, port, _others(foreign, older_than))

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
        from qctl.foreign import scan
        from qctl.ops import stuck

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
        from qctl.foreign.system import Choice
        from qctl.ops import rescue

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

    async def close(self) -> None:
        """Close the idle connections."""
        self._transport.close()
        await self._transport.sleep(0)  # a loop closes its sockets in its next turn

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


def _others(foreign: bool, older_than: Duration | None) -> Others | None:
    checks.flags(foreign=foreign)
    if not foreign:
        if older_than is not None:
            raise InvalidInput("--older-than needs --foreign")
        return None
    from qctl.health.foreign_queues import Others

    return Others(age_of(older_than))


def _whole(result: T, down: QctlError | None) -> T:
    """Where a shard is down, the result of the others is the error's `partial`."""
    if down:
        down.partial = result
        raise down
    return result


def age_of(older_than: Duration | None) -> float | None:
    return None if older_than is None else checks.offset("age", older_than) / 1000
