"""The file that holds messages before they are deleted."""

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
from qctl.format.index_record import Record
from qctl.storage.exporting import source_of
from qctl.text import write_all

_KEEP = "Keep that file: it holds all that was taken so far. Go on with another."
_NEEDS_A_FILE = "a backup needs a file: only what is on disk is deleted"
_NEW = os.O_CREAT | os.O_EXCL


class _Page(NamedTuple):
    start: int
    end: int
    numbers: range


class File:
    """A file whose content can be put on disk, with errors that say what to do."""

    def __init__(self, descriptor: int, path: str, transport: Transport) -> None:
        self.path = path
        self.offload = transport.offload
        self.size = os.fstat(descriptor).st_size
        self._descriptor = descriptor

    @contextmanager
    def disk(self, hint: str = _KEEP) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InvalidInput(f"cannot write {self.path}: {error.strerror}", hint) from None

    def append(self, data: bytes) -> None:
        with self.disk():
            write_all(self._descriptor, data)
        self.size += len(data)

    async def sync(self) -> None:
        with self.disk():
            await self.offload(_sync, self._descriptor)


class Backup(export_file.Writer):
    """A file whose messages are on disk before they are deleted."""

    def __init__(self, file: File, source: export_file.Source) -> None:
        self.sync = file.sync
        self._file = file
        self._reversed: list[_Page] = []
        super().__init__(file.append, "backup", source)

    async def guard(
        self,
        entries: list[Entry],
        delete: Callable[[], Awaitable[list[int]]],
        ids: Iterable[tuple[bytes, Record]] = (),
        is_earlier: bool = False,
    ) -> list[int]:
        """Save entries, then run `delete`, which gives 1 or 0 for each, and note its outcome.

        With `is_earlier`, this page belongs before the last one that was so marked.
        """
        start, numbers = self._file.size, self.messages(entries)
        is_sent, kept, confirmed = False, numbers, True
        try:
            self.ids(ids)
            await self._file.sync()
            is_sent = True
            gone = await delete()
            kept = [n for n, flag in zip(numbers, gone, strict=True) if not flag]
        except BaseException as error:
            # Redis can refuse a command in the middle of a script, unlike the script's own checks.
            is_undone = isinstance(error, Unavailable) or "Nothing was changed" in str(error)
            if is_sent and not is_undone:
                kept, confirmed = [], False
            raise
        finally:
            self.deleted(kept, confirmed)
            follows = not self._reversed or self._reversed[-1].end == start
            if is_earlier and follows:
                self._reversed.append(
                    _Page(start, self._file.size, range(numbers[0], numbers[-1] + 1))
                )
        return gone

    async def close(self) -> None:
        self.end()
        await self._file.sync()
        if len(self._reversed) > 1:
            await self._file.offload(self._put_in_order)

    def _put_in_order(self) -> None:
        """Replace the file by a copy with its pages in order. It is whole at every moment."""
        pages, folder = self._reversed, os.path.dirname(self._file.path) or "."
        with (
            self._file.disk("It holds all that was deleted, but its pages are not in order."),
            open(self._file.path, "rb") as old,
            tempfile.NamedTemporaryFile(dir=folder, prefix=".qctl-", delete=False) as new,
        ):
            try:
                _copy(old, new.write, 0, pages[0].start)
                number = pages[0].numbers.start
                for page in reversed(pages):
                    old.seek(page.start)
                    data = old.read(page.end - page.start)
                    new.write(export_file.renumbered(data, number - page.numbers.start))
                    number += len(page.numbers)
                _copy(old, new.write, pages[-1].end, self._file.size)
                new.flush()
                _sync(new.fileno())
                os.replace(new.name, self._file.path)
            except BaseException:
                os.unlink(new.name)
                raise
            _sync_folder(self._file.path)


def _copy(file: BinaryIO, write: Callable[[bytes], object], start: int, end: int) -> None:
    file.seek(start)
    for at in range(start, end, 1 << 20):
        write(file.read(min(1 << 20, end - at)))


def _sync(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache. Not every file system can do more."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def _sync_folder(path: str) -> None:
    folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
    try:
        _sync(folder)
    finally:
        os.close(folder)


def _holds_several(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        is_shared = file.readline(4096).endswith(b'"several":true}\n')
        file.seek(max(0, file.seek(0, os.SEEK_END) - 100))
        return is_shared and b'{"type":"end",' in file.read()
    return False


def check_new(path: str) -> None:
    """Raise what creating this backup would, as far as that can be told without creating it."""
    folder = os.path.dirname(path) or "."
    if path == "-":
        raise InvalidInput(_NEEDS_A_FILE)
    if os.path.lexists(path):
        raise InvalidInput(f"{path} exists, and a backup never overwrites")
    if not os.access(folder, os.W_OK):
        problem = errno.EACCES if os.path.exists(folder) else errno.ENOENT
        raise InvalidInput(f"cannot create {path}: {os.strerror(problem)}")


@contextmanager
def opened(path: str, transport: Transport, appends: bool = False) -> Iterator[File]:
    """A new file, for its owner only."""
    if path == "-":
        raise InvalidInput(_NEEDS_A_FILE)
    try:
        descriptor = private_opener(path, os.O_WRONLY | (os.O_APPEND if appends else _NEW))
        _sync_folder(path)
    except FileExistsError:
        raise InvalidInput(f"{path} exists, and a backup never overwrites") from None
    except OSError as error:
        raise InvalidInput(f"cannot create {path}: {error.strerror}") from None
    try:
        yield File(descriptor, path, transport)
    finally:
        os.close(descriptor)


@asynccontextmanager
async def create(path: str, store: Store, several: bool = False) -> AsyncIterator[Backup]:
    """It gets its end record however the work ends.

    With `several` the file may be there already, with the backups of other queues.
    """
    source = await source_of(store, several)
    with opened(path, store.transport, several and _holds_several(path)) as file:
        backup = Backup(file, source)
        try:
            yield backup
        finally:
            await backup.close()
