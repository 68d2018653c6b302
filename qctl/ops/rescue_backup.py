"""Writes the backup of a rescue. `import_rescue.py` reads the file."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from qctl.foreign.records import ForeignJob
from qctl.foreign.server import pages_of
from qctl.foreign.system import SystemQueue
from qctl.format import export_file
from qctl.models import datetime_from_ms
from qctl.storage import backup as backups
from qctl.storage.backup import DurableFile

_JOBS_PER_READ = 25


@asynccontextmanager
async def create(queue: SystemQueue, path: str | None) -> AsyncIterator[DurableFile | None]:
    """Create the file and write its header. Yields None if there is no `path`."""
    if path is None:
        yield None
        return
    header = {
        "type": export_file.RESCUE_BACKUP_TYPE,
        "version": export_file.RESCUE_BACKUP_VERSION,
        "system": queue.system_name,
        "prefix": queue.prefix,
        "queue": queue.queue_name,
        "group": queue.group,
        "created_at": f"{datetime_from_ms(queue.server.now_ms):%Y-%m-%dT%H:%M:%SZ}",
    }
    with backups.open_file(path, queue.server.transport) as file:
        file.append(export_file.encode_lines([header]))
        await file.sync()
        yield file


async def save(queue: SystemQueue, chunk: Sequence[ForeignJob], file: DurableFile) -> None:
    for jobs in pages_of(chunk, _JOBS_PER_READ):
        records = []
        for job, stored in zip(jobs, await queue.read_stored(jobs), strict=True):
            fields = [
                export_file.encode_bytes_field("name", name)
                | export_file.encode_bytes_field("value", value)
                for name, value in stored.fields.items()
            ]
            records.append({"type": "job", "id": job.id, "holder": job.owner, "stored": fields})
        file.append(export_file.encode_lines(records))
    await file.sync()
