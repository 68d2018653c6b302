"""The public methods of one namespace.

Anything that a publish does not need is imported on first use, so that a publish starts fast.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, Self, Unpack

from qctl import ops
from qctl.api.queue import Queue
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.models import SWEEP_BATCH, Duration, FilePath, ProgressCallback, TimeOrAge

if TYPE_CHECKING:
    from qctl.format.entry import Message
    from qctl.health.check import CheckResult
    from qctl.health.finding import Finding
    from qctl.health.foreign_queues import ForeignQueueSource
    from qctl.health.overview import Overview
    from qctl.health.survey import Survey
    from qctl.ops.config import ThresholdKeywords
    from qctl.ops.reclaim import Reclaimed
    from qctl.ops.rescue import RescueResult
    from qctl.ops.schedule import Schedule
    from qctl.ops.stuck import StuckJob
    from qctl.storage.filters import MessageFilters
    from qctl.storage.journal import JournalEvent
    from qctl.storage.worker_reports import WorkerReport


class Client:
    """The queues of one namespace. Returned by `connect`.

    A method that takes names of queues covers every queue if you give none. `match` is a glob, such
    as "mail-*", that selects queues by name.

    `on_problem` is called with the error of each queue or shard that cannot be read, and the method
    then continues with the others. Without `on_problem`, that error is raised.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @property
    def namespace(self) -> str:
        return self._transport.settings.namespace

    @property
    def address(self) -> str:
        """The URL's hosts and ports or its socket, and any database. It never has the password."""
        endpoint = self._transport.settings.endpoint
        parts = [",".join(str(address) for address in endpoint.addresses)]
        parts += [str(part) for part in (endpoint.master, endpoint.db) if part]
        return "/".join(parts)

    def queue(self, name: str) -> Queue:
        """Return the queue with this name. Redis stores nothing for it until the first write."""
        return Queue(Store(self._transport, name))

    async def queues(
        self, *, match: str | None = None, max_time: Duration | None = None
    ) -> list[str]:
        """Return the names of the queues that have any Redis key, by a SCAN of every primary.

        With `max_time`, the scan stops after that long, and returns the names found so far. If a
        shard is down, raises `Unavailable`, with the other shards' names in `partial`.
        """
        return await ops.discover.queues(self._transport, match=match, max_time=max_time)

    async def expect(self, queue: str | None = None) -> None:
        """Raise `NotFound` unless this queue exists. With no name, any queue will do.

        The error's hint suggests similar names and other namespaces.
        """
        await ops.not_found.expect(self._transport, queue)

    async def inspect(self, *queues: str, match: str | None = None) -> list[Overview]:
        """Return the counts and the health findings of these queues, or of all queues.

        If a shard is down, raises `Unavailable`, with the other shards' results in `partial`.
        """
        from qctl.health import overview
        from qctl.health.read_server import ServerReader

        names = self._check_names(queues, match)
        servers = ServerReader(self._transport)
        results, shard_error = await overview.read_overviews(self._transport, servers, names, match)
        return ops.discover.result_or_raise(results, shard_error)

    def messages(
        self,
        state: str | None = None,
        *,
        match: str | None = None,
        ids: Iterable[str] | None = None,
        owner: str | None = None,
        payloads: bool = False,
        on_problem: Callable[[QctlError], object] | None = None,
        on_progress: ProgressCallback | None = None,
        **filters: Unpack[MessageFilters],
    ) -> AsyncIterator[tuple[str, Message]]:
        """Like `Queue.messages`, for every queue. Yields pairs of a queue's name and a message.

        Without a `state`, it also yields the messages in the lists of PHP workers.
        """
        return ops.messages.messages_of_all_queues(
            self._transport,
            state,
            match=match,
            ids=ids,
            owner=owner,
            filters=filters,
            payloads=payloads,
            on_problem=on_problem,
            on_progress=on_progress,
        )

    async def workers(
        self, *, match: str | None = None, on_problem: Callable[[QctlError], object] | None = None
    ) -> list[WorkerReport]:
        """Like `Queue.workers`, for every queue."""
        return await ops.workers.workers_of_all_queues(
            self._transport, match=match, on_problem=on_problem
        )

    async def schedules(
        self, *, match: str | None = None, on_problem: Callable[[QctlError], object] | None = None
    ) -> list[Schedule]:
        """Like `Queue.schedule.list`, for every queue."""
        return await ops.schedule.list_of_all_queues(
            self._transport, match=match, on_problem=on_problem
        )

    def log(
        self,
        *queues: str,
        match: str | None = None,
        ids: Iterable[str] | None = None,
        since: TimeOrAge | None = None,
        follow: bool = False,
        on_problem: Callable[[QctlError], object] | None = None,
    ) -> AsyncIterator[JournalEvent]:
        """Like `Queue.log`, for these queues or for all. The events are merged in order of time."""
        return ops.log.log(
            self._transport,
            self._check_names(queues, match),
            match=match,
            ids=ids,
            since=since,
            follow=follow,
            on_problem=on_problem,
        )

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
        on_progress: ProgressCallback | None = None,
    ) -> dict[str, Reclaimed | QctlError]:
        """Like `Queue.drain`, for these queues or for all. The queues take turns, chunk by chunk.

        Returns each queue's result by its name. If a queue fails, or a named queue does not exist,
        its result is the error. If a shard is down during the scan for queues, raises
        `Unavailable`, with the other shards' results in `partial`.
        """
        options = ops.drain.DrainOptions(
            selection=ops.reclaim.ClaimSelection(older_than=older_than, owner=owner, force=force),
            batch=batch,
            limit=limit,
            max_time=max_time,
            dry_run=dry_run,
            on_progress=on_progress,
        )
        names = self._check_names(queues, match)
        return await ops.drain.drain_many(self._transport, names, match, options)

    async def check(
        self,
        *queues: str,
        match: str | None = None,
        unreachable: Literal["unknown", "critical"] = "unknown",
        foreign: bool = False,
        older_than: Duration | None = None,
        **thresholds: Unpack[ThresholdKeywords],
    ) -> CheckResult:
        """Sum up the health findings of these queues, or of all queues, as one status.

        Args:
            unreachable: If Redis cannot be reached, "unknown" raises `Unavailable`, and "critical"
                returns a critical finding.
            foreign: Also check all the other queues that `survey` finds.
            older_than: As in `survey`. It needs `foreign`.
            thresholds: See `ThresholdKeywords`. Each overrides only the default or the stored
                value of that one threshold.
        """
        from qctl.health.check import check

        given = ops.config.given_thresholds(thresholds)
        if unreachable not in ("unknown", "critical"):
            raise InvalidInput("unreachable must be unknown or critical")
        names = (
            checks.strings("queues", queues) if match is None else self._check_names(queues, match)
        )
        foreign_queues = _foreign_queues(foreign, older_than)
        return await check(self._transport, names, match, given, unreachable, foreign_queues)

    async def doctor(self) -> list[Finding]:
        """Return the findings of every queue, and whether each server's setup is safe."""
        from qctl.health import doctor

        return await doctor.examine(self._transport)

    async def metrics(self, *, foreign: bool = False, older_than: Duration | None = None) -> str:
        """Return the metrics of every queue, as Prometheus text. The options are as in `check`."""
        from qctl.health import exporter

        return await exporter.render_metrics(self._transport, _foreign_queues(foreign, older_than))

    async def serve_metrics(
        self,
        port: int,
        host: str = "127.0.0.1",
        *,
        foreign: bool = False,
        older_than: Duration | None = None,
    ) -> int:
        """Serve `metrics` over HTTP from a thread, until the process ends.

        Returns the port. If `port` is 0, a free port is chosen.
        """
        from qctl.health import exporter

        checks.identifier("host", host, checks.MAX_NAME_BYTES)
        checks.whole_number("port", port, 65535, minimum=0)
        return exporter.serve(self._transport, host, port, _foreign_queues(foreign, older_than))

    async def survey(
        self,
        *queues: str,
        match: str | None = None,
        system: str | None = None,
        older_than: Duration | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> Survey:
        """Count the jobs in the queues of every supported queue system. Writes nothing.

        Some systems keep no sign of whether a worker is alive. There, a job counts as stuck once
        it has been in flight for `older_than`.
        """
        from qctl.foreign import scan
        from qctl.health import survey
        from qctl.health.read_server import ServerReader

        checks.callbacks(on_progress=on_progress)
        selection = scan.QueueSelection(queues, match, system)
        age = checks.age_in_seconds(older_than)
        found = await scan.scan_database(
            self._transport, selection, on_progress, with_large_lists=selection.is_everything
        )
        return await survey.run_survey(
            self._transport, ServerReader(self._transport), found, selection, age
        )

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
        on_progress: ProgressCallback | None = None,
    ) -> AsyncIterator[StuckJob]:
        """Iterate over the jobs that `survey` counts as stuck, oldest first.

        With `failed`, iterate over the failed jobs instead. `on_note` is called with each note on
        why the result may be incomplete, like the `notes` of `survey`.
        """
        from qctl.foreign import scan
        from qctl.ops import stuck

        checks.flags(failed=failed, payloads=payloads)
        checks.callbacks(on_problem=on_problem, on_note=on_note, on_progress=on_progress)
        selection = scan.QueueSelection(queues, match, system)
        age = checks.age_in_seconds(older_than)
        found = await scan.scan_database(self._transport, selection, on_progress)
        jobs = stuck.list_stuck_jobs(
            self._transport, found, selection, age, failed, payloads, on_problem, on_note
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
        backup: FilePath | None = None,
        dry_run: bool = False,
        confirm: Callable[[RescueResult], bool] | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> RescueResult:
        """Give a queue's stuck jobs back to the workers of its own queue system.

        A Redis stream needs `to`, `ack_gone` or `drop_consumers`.

        Args:
            prefix: The Redis key prefix. Needed only if the queue exists under several prefixes.
            group: The consumer group of a stream. Needed only if the stream has several groups.
            older_than: As in `survey`.
            failed: Rescue the failed jobs instead of the stuck jobs.
            to: The consumer that is to receive a stream's stuck entries.
            ack_gone: Ack a stream's idle entries whose bodies were deleted or trimmed.
            drop_consumers: Delete a stream's idle consumers that have no pending entries.
            backup: The path of a new file. Each job is saved there before it is moved.
            confirm: Called with the result of a dry run, which includes the `risk`, before any job
                is moved. Return False to refuse.
        """
        request = ops.rescue.RescueRequest(
            ops.rescue_target.RescueTarget(system, queue, prefix, group),
            older_than=older_than,
            ids=ids,
            failed=failed,
            limit=limit,
            to=to,
            ack_gone=ack_gone,
            drop_consumers=drop_consumers,
            backup=backup,
            dry_run=dry_run,
        )
        return await ops.rescue.rescue(self._transport, request, confirm, on_progress)

    async def rescue_every(
        self,
        system: str,
        queue: str,
        every: Duration,
        *,
        prefix: str | None = None,
        group: str | None = None,
        older_than: Duration | None = None,
        limit: int | None = None,
        to: str | None = None,
        ack_gone: bool = False,
        drop_consumers: bool = False,
        confirm: Callable[[RescueResult], bool] | None = None,
        on_problem: Callable[[QctlError], object] | None = None,
    ) -> AsyncIterator[RescueResult]:
        """Repeat `rescue` at the interval `every`, for as long as you iterate.

        Yields the result of each round that has changed something, or has found a new job that it
        cannot rescue. The arguments are those of `rescue`, with these differences:

        Args:
            limit: The most jobs in one round.
            confirm: Called once, when the queue is first found.
            on_problem: Called with an error such as an outage, after which the rounds go on.
                Without `on_problem`, the error is raised.
        """
        request = ops.rescue.RescueRequest(
            ops.rescue_target.RescueTarget(system, queue, prefix, group),
            older_than=older_than,
            limit=limit,
            to=to,
            ack_gone=ack_gone,
            drop_consumers=drop_consumers,
        )
        rounds = ops.rescue_every.rescue_every(self._transport, request, every, confirm, on_problem)
        async for result in rounds:
            yield result

    async def close(self) -> None:
        """Close the idle connections."""
        self._transport.close()
        await self._transport.sleep(0)  # an event loop closes sockets in its next iteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _check_names(self, queues: Sequence[str], match: str | None) -> list[str]:
        """Validate the names of queues, and refuse names together with a pattern."""
        if queues and match is not None:
            raise InvalidInput("give either names of queues or a pattern")
        return [self.queue(name).name for name in queues]


def _foreign_queues(foreign: bool, older_than: Duration | None) -> ForeignQueueSource | None:
    """Return the selection of other systems' queues, or None if `foreign` is not set."""
    checks.flags(foreign=foreign)
    if not foreign:
        if older_than is not None:
            raise InvalidInput("--older-than needs --foreign")
        return None
    from qctl.health.foreign_queues import ForeignQueueSource

    return ForeignQueueSource(checks.age_in_seconds(older_than))
