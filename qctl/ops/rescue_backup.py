"""Writes the backup of a rescue. `import_rescue.py` reads the file."""

from collections.abc import Sequence
from contextlib import ExitStack

from qctl.foreign.records import ForeignJob
from qctl.foreign.server import pages_of
from qctl.foreign.system import SystemQueue
from qctl.format import export_file
from qctl.models import datetime_from_ms
from qctl.storage import backup as backups
from qctl.storage.backup import DurableFile

_JOBS_PER_READ = 25


async def create(queue: SystemQueue, path: str | None, open_files: ExitStack) -> DurableFile | None:
    """Create the file and write its header. Returns None if there is no `path`."""
    if path is None:
        return None
    header = {
        "type": export_file.RESCUE_BACKUP_TYPE,
        "version": export_file.RESCUE_BACKUP_VERSION,
        "system": queue.system_name,
        "prefix": queue.prefix,
        "queue": queue.queue_name,
        "group": queue.group,
        "created_at": f"{datetime_from_ms(queue.server.now_ms):%Y-%m-%dT%H:%M:%SZ}",
    }
    file = open_files.enter_context(backups.open_file(path, queue.server.transport))
    file.append(export_file.encode_lines([header]))
    await file.sync()
    return file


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
