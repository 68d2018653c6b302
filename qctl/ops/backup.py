"""The file that holds messages before they are deleted."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager

from qctl.connection.store import Store
from qctl.errors import InvalidInput, Refused, Unavailable
from qctl.format.archive import Writer
from qctl.format.entry import Entry
from qctl.text import write_all


class Backup(Writer):
    """A file whose messages are on disk before they are deleted."""

    def __init__(self, descriptor: int, path: str, store: Store, now_ms: int) -> None:
        self._descriptor = descriptor
        self._path = path
        self._offload = store.transport.offload
        super().__init__(self._append, "backup", store.namespace, store.name, now_ms)

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InvalidInput(
                f"cannot write {self._path}: {error.strerror}",
                "Keep that file: it holds what was deleted so far. Go on with another.",
            ) from None

    def _append(self, data: bytes) -> None:
        with self._disk():
            write_all(self._descriptor, data)

    async def sync(self) -> None:
        with self._disk():
            await self._offload(os.fsync, self._descriptor)

    async def guard(
        self,
        entries: list[Entry],
        delete: Callable[[], Awaitable[list[int]]],
        ids: Iterable[tuple[bytes, bytes]] = (),
    ) -> list[int]:
        """Save entries, then run `delete`, which gives 1 or 0 for each, and note its outcome."""
        numbers = self.messages(entries)
        is_sent = False
        try:
            self.ids(ids)
            await self.sync()
            is_sent = True
            gone = await delete()
        except BaseException as error:
            is_unknown = is_sent and not isinstance(error, Refused | Unavailable)
            self.deleted(kept=[] if is_unknown else numbers, confirmed=not is_unknown)
            raise
        self.deleted([n for n, flag in zip(numbers, gone, strict=True) if not flag])
        return gone


@asynccontextmanager
async def create(path: str, store: Store) -> AsyncIterator[Backup]:
    """A new file, for its owner only. It gets its end record however the work ends."""
    if path == "-":
        raise InvalidInput("a backup needs a file: only what is on disk is deleted")
    now_ms = await store.now()
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except FileExistsError:
        raise InvalidInput(f"{path} exists, and a backup never overwrites") from None
    except OSError as error:
        raise InvalidInput(f"cannot create {path}: {error.strerror}") from None
    try:
        file = Backup(descriptor, path, store, now_ms)
        try:
            yield file
        finally:
            file.end()
            await file.sync()
    finally:
        os.close(descriptor)
