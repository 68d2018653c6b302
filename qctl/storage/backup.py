"""Writes the backup file of a purge, a delete or a rescue.

A page of messages is written and synced to disk before it is deleted from Redis. A "deleted" record
then notes the outcome. So after a crash at any point, each message is in Redis, in the file, or in
both.
"""

import errno
import fcntl
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import BinaryIO, NamedTuple

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, Unavailable
from qctl.files import private_opener
from qctl.format import export_file
from qctl.format.entry import Entry
from qctl.format.index_record import IndexRecord
from qctl.storage.exporting import export_source
from qctl.text import write_all

_KEEP_FILE_HINT = "Keep that file: it has all that was removed so far. Continue with a new file."
_NEEDS_A_FILE = "a backup needs a file, because messages are deleted only once they are on disk"
_CREATE_NEW = os.O_CREAT | os.O_EXCL
_COPY_CHUNK_BYTES = 1024 * 1024
# Enough to read the first record of a file, and its "end" record.
_MAX_HEADER_BYTES = 4096
_MAX_END_RECORD_BYTES = 100


class _PageSpan(NamedTuple):
    """The byte offsets of a page in the file, and the numbers of its messages."""

    start: int
    end: int
    numbers: range


class DurableFile:
    """An unbuffered, append-only file that can be synced to disk."""

    def __init__(self, descriptor: int, path: str, transport: Transport) -> None:
        self.path = path
        self.offload = transport.offload
        self.size = os.fstat(descriptor).st_size
        self._descriptor = descriptor

    @contextmanager
    def translate_errors(self, hint: str = _KEEP_FILE_HINT) -> Iterator[None]:
        """Turn an `OSError` into an `InvalidInput` that names the file and says what to do."""
        try:
            yield
        except OSError as error:
            raise InvalidInput(f"cannot write {self.path}: {error.strerror}", hint) from None

    def append(self, data: bytes) -> None:
        with self.translate_errors():
            write_all(self._descriptor, data)
        self.size += len(data)

    async def sync(self) -> None:
        with self.translate_errors():
            await self.offload(_sync, self._descriptor)


class Backup(export_file.ExportWriter):
    """An export file whose messages are on disk before they are deleted from Redis."""

    def __init__(self, file: DurableFile, source: export_file.ExportSource) -> None:
        self.sync = file.sync
        self._file = file
        # Adjacent pages that were written back to front. `close` puts them in queue order.
        self._reversed_pages: list[_PageSpan] = []
        super().__init__(file.append, "backup", source)

    async def save_and_delete(
        self,
        entries: list[Entry],
        delete: Callable[[], Awaitable[list[int]]],
        ids: Iterable[tuple[bytes, IndexRecord]] = (),
        is_reversed: bool = False,
    ) -> list[int]:
        """Save the entries and their index records to disk, run `delete`, and record the outcome.

        `delete` returns 1 for each entry that it has deleted and 0 for each other, and this method
        returns that list. `is_reversed` means that the caller is walking the queue backwards, so
        this page belongs before the previous page.
        """
        start = self._file.size
        numbers = self.write_messages(entries)
        not_deleted = numbers
        is_sent = False
        is_confirmed = True
        try:
            self.write_ids(ids)
            await self._file.sync()
            is_sent = True
            flags = await delete()
            not_deleted = [number for number, flag in zip(numbers, flags, strict=True) if not flag]
        except BaseException as error:
            # A script's own checks come before its writes, but Redis can refuse a command halfway
            # through. Unless the error rules that out, any of the messages may be deleted.
            changed_nothing = isinstance(error, Unavailable) or "Nothing was changed" in str(error)
            if is_sent and not changed_nothing:
                not_deleted = []
                is_confirmed = False
            raise
        finally:
            self.write_deleted(not_deleted, is_confirmed)
            is_adjacent = not self._reversed_pages or self._reversed_pages[-1].end == start
            if is_reversed and is_adjacent:
                page = _PageSpan(start, self._file.size, range(numbers[0], numbers[-1] + 1))
                self._reversed_pages.append(page)
        return flags

    async def close(self) -> None:
        self.write_end()
        await self._file.sync()
        if len(self._reversed_pages) > 1:
            await self._file.offload(self._rewrite_in_queue_order)

    def _rewrite_in_queue_order(self) -> None:
        """Atomically replace the file with a copy that has the reversed pages in queue order."""
        pages = self._reversed_pages
        folder = os.path.dirname(self._file.path) or "."
        hint = "The file has all that was deleted, but its pages are not in order."
        with (
            self._file.translate_errors(hint),
            open(self._file.path, "rb") as old,
            tempfile.NamedTemporaryFile(dir=folder, prefix=".qctl-", delete=False) as new,
        ):
            try:
                _copy_range(old, new.write, 0, pages[0].start)
                number = pages[0].numbers.start
                for page in reversed(pages):
                    old.seek(page.start)
                    data = old.read(page.end - page.start)
                    new.write(export_file.renumber_page(data, number - page.numbers.start))
                    number += len(page.numbers)
                _copy_range(old, new.write, pages[-1].end, self._file.size)
                new.flush()
                _sync(new.fileno())
                os.replace(new.name, self._file.path)
            except BaseException:
                os.unlink(new.name)
                raise
            _sync_folder(self._file.path)


def _copy_range(file: BinaryIO, write: Callable[[bytes], object], start: int, end: int) -> None:
    file.seek(start)
    for offset in range(start, end, _COPY_CHUNK_BYTES):
        write(file.read(min(_COPY_CHUNK_BYTES, end - offset)))


def _sync(descriptor: int) -> None:
    """Flush a file to the disk.

    On macOS, fsync leaves the data in the drive's cache, so F_FULLFSYNC is tried first. Some file
    systems do not support it.
    """
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def _sync_folder(path: str) -> None:
    """Sync the folder that contains `path`, so that the file's name survives a crash."""
    folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
    try:
        _sync(folder)
    finally:
        os.close(folder)


def _is_complete_multi_queue_file(path: str) -> bool:
    """Whether the file is meant for several queues, and its latest queue has an "end" record."""
    with suppress(OSError), open(path, "rb") as file:
        is_shared = file.readline(_MAX_HEADER_BYTES).endswith(b'"several":true}\n')
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_END_RECORD_BYTES))
        return is_shared and b'{"type":"end",' in file.read()
    return False


def check_can_create(path: str) -> None:
    """Raise the error that creating this backup would raise, as far as that can be predicted."""
    folder = os.path.dirname(path) or "."
    if path == "-":
        raise InvalidInput(_NEEDS_A_FILE)
    if os.path.lexists(path):
        raise InvalidInput(f"{path} exists, and a backup never overwrites")
    if not os.access(folder, os.W_OK):
        problem = errno.EACCES if os.path.exists(folder) else errno.ENOENT
        raise InvalidInput(f"cannot create {path}: {os.strerror(problem)}")


@contextmanager
def open_file(path: str, transport: Transport, append: bool = False) -> Iterator[DurableFile]:
    """Create a file that only its owner can read. With `append`, open an existing file instead."""
    if path == "-":
        raise InvalidInput(_NEEDS_A_FILE)
    try:
        descriptor = private_opener(path, os.O_WRONLY | (os.O_APPEND if append else _CREATE_NEW))
        _sync_folder(path)
    except FileExistsError:
        raise InvalidInput(f"{path} exists, and a backup never overwrites") from None
    except OSError as error:
        raise InvalidInput(f"cannot create {path}: {error.strerror}") from None
    try:
        yield DurableFile(descriptor, path, transport)
    finally:
        os.close(descriptor)


@asynccontextmanager
async def create(path: str, store: Store, several: bool = False) -> AsyncIterator[Backup]:
    """Create a backup. It gets its "end" record even if the block raises.

    With `several`, the file may already exist with the backups of other queues.
    """
    source = await export_source(store, several)
    adds_to_file = several and _is_complete_multi_queue_file(path)
    with open_file(path, store.transport, adds_to_file) as file:
        backup = Backup(file, source)
        try:
            yield backup
        finally:
            await backup.close()
