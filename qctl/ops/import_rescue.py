"""Restores the backup of a rescue, into the queue and the system that the jobs came from."""

import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, NotFound, Refused
from qctl.foreign.restore import SavedJob
from qctl.foreign.scan import QueueSelection
from qctl.foreign.server import ForeignServer, digest_of
from qctl.foreign.system import ForeignQueue
from qctl.format import checks, export_file
from qctl.format.keys import companion_key
from qctl.ops import rescue_target
from qctl.ops.import_records import MALFORMED, Lines, damaged_at
from qctl.ops.rescue_target import RescueTarget

Count = Callable[[str, str], None]  # takes the name of a counter of `Imported`, and a job's id

_JOBS_PER_SCRIPT = 50  # each field of a job is two arguments


class RescueBackup:
    """A backup whose header has been read. `lines` are the rest of the file."""

    def __init__(self, header_line: bytes, lines: Lines) -> None:
        header = json.loads(header_line)
        if header.get("version") != export_file.RESCUE_BACKUP_VERSION:
            raise InvalidInput(
                f"the backup has the unknown version {header.get('version')!r}", "Upgrade qctl."
            )
        self.target = RescueTarget(*map(header.get, RescueTarget._fields))
        system, queue, prefix, group = self.target
        if not (type(system) is type(queue) is type(prefix) is type(group or "") is str):
            raise InvalidInput("the file is damaged at line 1")
        self.prefix = str(prefix)
        self._header_digest = _digest_of_record(header)
        self._lines = lines

    def require_queue(self, name: str) -> None:
        """A job names its queue in its own data, so the job cannot go to another queue."""
        system, queue, _, _ = self.target
        if name != queue:
            raise InvalidInput(
                f"this is the backup of a rescue of {system} {queue}",
                f"Import it under that name: {queue}.",
            )

    async def _read_jobs(self, count: Count) -> AsyncIterator[tuple[int, SavedJob]]:
        """Yield each job that has data, with its line number."""
        async for line_number, line in self._lines:
            try:
                job = _parse_job(json.loads(line))
            except MALFORMED:
                raise damaged_at(line_number) from None
            if job.fields:
                yield line_number, job
            else:
                count("missing", job.id)

    async def as_export(self, count: Count) -> Lines:
        """The lines of an export with the same messages, for the backup of a qctl queue."""
        number = 0
        async for line_number, job in self._read_jobs(count):
            if b"envelope" not in job.fields:
                raise damaged_at(line_number)
            if not number:
                yield line_number, self._export_header(job.digest)
            number += 1
            record = {"type": "message", "n": number, "state": "pending", "id": job.id}
            stored = export_file.encode_bytes_field("envelope", job.fields[b"envelope"])
            yield line_number, json.dumps(record | stored).encode()
        if not number:
            yield 1, self._export_header("")
        yield 1, json.dumps({"type": "end", "messages": number}).encode()

    def _export_header(self, first_job_digest: str) -> bytes:
        """The id includes the first job, as backups made in the same second have equal headers."""
        export_id = digest_of((self._header_digest + first_job_digest).encode())
        version = export_file.VERSIONS[-1]
        header = {"type": export_file.EXPORT_TYPE, "version": version, "kind": "export"}
        return json.dumps(header | {"export": export_id}).encode()

    async def restore(self, transport: Transport, again: bool, count: Count) -> None:
        """A damaged file is restored up to the damage, because a backup may be the only copy."""
        queue = await self._load_queue(transport)
        progress_key = companion_key(queue.pending_key, f"imported-{self._header_digest}")
        if again:
            await queue.server.write("DEL", progress_key)
        known_ids = await queue.read_known_ids()
        chunk: list[SavedJob] = []
        chunk_bytes = 0

        async def flush() -> None:
            nonlocal chunk, chunk_bytes
            jobs, chunk, chunk_bytes = chunk, [], 0
            outcomes = await queue.restore_chunk(jobs, progress_key) if jobs else []
            for job, outcome in zip(jobs, outcomes, strict=True):
                count(outcome, job.id)

        try:
            async for line_number, job in self._read_jobs(count):
                try:
                    queue.plan_restore(job)  # fails here, where the line's number is known
                except MALFORMED:
                    raise damaged_at(line_number) from None
                chunk.append(job._replace(is_known=job.id in known_ids))
                chunk_bytes += sum(map(len, job.fields.values()))
                if len(chunk) >= _JOBS_PER_SCRIPT or chunk_bytes >= checks.CHUNK_BYTES:
                    await flush()
        except InvalidInput as error:
            await flush()
            error.hint = f"Everything before that point is imported. {error.hint}".strip()
            raise
        await flush()

    async def _load_queue(self, transport: Transport) -> ForeignQueue:
        """The queue may have no key left."""
        scanned = await rescue_target.scan_system(transport, self.target)
        try:
            queue = await rescue_target.load_queue(transport, self.target, scanned)
        except NotFound:
            (queue_class,) = QueueSelection(system=self.target.system).queue_classes
            queue = queue_class(ForeignServer(transport), self.prefix, self.target.queue)
            queue.group = self.target.group
            await queue.server.require_clock()
        if queue.unsupported_reason or not isinstance(queue, ForeignQueue):
            raise Refused(f"{queue.title} is not restored: {queue.unsupported_reason}")
        return queue


def _parse_job(record: dict[str, Any]) -> SavedJob:
    if record["type"] != "job" or not isinstance(record["id"], str):
        raise ValueError
    decode = export_file.decode_bytes_field
    fields = {decode(field, "name"): decode(field, "value") for field in record["stored"]}
    return SavedJob(record["id"], fields, _digest_of_record(record))


def _digest_of_record(record: object) -> str:
    """The same for any layout of the record's JSON."""
    return digest_of(json.dumps(record, sort_keys=True).encode())
