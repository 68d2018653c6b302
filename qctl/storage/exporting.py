"""Helpers that exports and backups share."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.files import private_opener
from qctl.format import checks, export_file
from qctl.format.entry import Entry
from qctl.models import FilePath
from qctl.storage.policy import read_policy


async def export_source(store: Store, several: bool) -> export_file.ExportSource:
    return export_file.ExportSource(store.namespace, store.name, await store.now_ms(), several)


@contextmanager
def open_writer(target: FilePath | BinaryIO, append: bool) -> Iterator[Callable[[bytes], object]]:
    """Yield a function that writes to a path, or to a binary file that is already open."""
    if isinstance(target, str | os.PathLike):
        try:
            with open(target, "ab" if append else "wb", opener=private_opener) as file:
                yield file.write
        except OSError as error:
            raise InvalidInput(f"cannot write {os.fspath(target)}: {error.strerror}") from None
    else:
        yield checks.binary_file(target, "write").write


def is_intact(entry: Entry) -> bool:
    """False for a claimed or delayed message whose envelope is missing from Redis."""
    return bool(entry.size) or not (entry.message.receipt or entry.message.due_at)


async def read_stored_policy(store: Store) -> dict[str, object]:
    """The policy settings that were set explicitly, for the "policy" record. No defaults."""
    values = await store.run_command("HMGET", store.keys.part("meta"), *export_file.POLICY_FIELDS)
    found = zip(export_file.POLICY_FIELDS, values, strict=True)
    policy: dict[str, object] = {name: int(value) for name, value in found if value is not None}
    stored_thresholds = (await read_policy(store)).thresholds
    if stored_thresholds:
        policy["thresholds"] = stored_thresholds
    return policy
