"""Puts jobs from the backup of a rescue back in their system's queue, with foreign/restore.lua."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from qctl.connection.links import Argument
from qctl.foreign.server import ForeignServer

# The name of a Redis command, its key, and its other arguments.
WriteCommand = tuple[str, bytes, *tuple[Argument, ...]]


class SavedJob(NamedTuple):
    """One job of a backup. `fields` are those of the job's `StoredJob`."""

    id: str
    fields: Mapping[bytes, bytes]
    digest: str  # identifies the job's record, so that the record is restored only once
    is_known: bool = False  # the system still has the job


class RestorePlan(NamedTuple):
    """The commands that restore one job.

    If `job_key` is set and that hash exists, the system has a job with this id, and no command is
    run. The job in the hash is another job if its field `identity_field` differs from the backup's.
    """

    commands: Sequence[WriteCommand]
    job_key: bytes | None = None
    identity_field: bytes = b""


def write_hash(key: bytes, fields: Mapping[bytes, bytes]) -> WriteCommand:
    return ("HSET", key, *chain.from_iterable(fields.items()))


async def run_plans(
    server: ForeignServer,
    progress_key: bytes,
    jobs: Sequence[SavedJob],
    plans: Sequence[RestorePlan],
) -> list[str]:
    """Run each job's plan, unless the set `progress_key` shows that it has run before."""
    position_by_key = {progress_key: 1}  # in the script's KEYS

    def position_of(key: bytes) -> int:
        return position_by_key.setdefault(key, len(position_by_key) + 1)

    arguments: list[Argument] = []
    for job, plan in zip(jobs, plans, strict=True):
        arguments += (job.digest, position_of(plan.job_key) if plan.job_key else 0)
        arguments += (plan.identity_field, job.fields.get(plan.identity_field, b""))
        commands = () if job.is_known and not plan.job_key else plan.commands
        arguments.append(len(commands))
        for name, key, *values in commands:
            arguments += (name, position_of(key), len(values), *values)
    outcomes = await server.run_script("restore", list(position_by_key), *arguments, durable=True)
    return [outcome.decode() for outcome in outcomes]
