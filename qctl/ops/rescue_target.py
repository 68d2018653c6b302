"""Finds the one queue that the arguments of `qctl rescue` name."""

from dataclasses import replace
from typing import NamedTuple

from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, NotFound, QctlError
from qctl.foreign import scan
from qctl.foreign.scan import QueueSelection, ScanResult
from qctl.foreign.server import ForeignServer
from qctl.foreign.server_info import read_server_notes
from qctl.foreign.system import SystemQueue
from qctl.models import ProgressCallback
from qctl.text import shell_quote, suggest_similar

_MAX_SUGGESTIONS = 10


class RescueTarget(NamedTuple):
    """Without a `prefix`, the first of the system's `likely_prefixes` that has the queue is used.

    If none has the queue, the queue must exist under exactly one prefix.
    """

    system: str
    queue: str
    prefix: str | None
    group: str | None


async def scan_system(
    transport: Transport, target: RescueTarget, on_progress: ProgressCallback | None = None
) -> ScanResult:
    """Scan for all queues of the system, so that a mistyped name can get a suggestion."""
    QueueSelection([target.queue], system=target.system)  # checks both names
    return await scan.scan_database(transport, QueueSelection(system=target.system), on_progress)


async def load_queue(
    transport: Transport, target: RescueTarget, scanned: ScanResult
) -> SystemQueue:
    system, name, prefix, group = target
    candidates = {
        ref._replace(name=name): keys
        for ref, keys in scanned.detected.items()
        if ref.name in ("", name) and prefix in (None, ref.prefix)
    }
    server = ForeignServer(transport)
    await server.require_clock()
    errors: list[QctlError] = []
    narrowed = replace(scanned, detected=candidates)
    selection = QueueSelection(system=system)  # some systems load all queues of a prefix at once
    loading = scan.load_queues(server, narrowed, selection, lambda _, error: errors.append(error))
    loaded = [queue async for queue in loading]
    queues = [queue for queue in loaded if queue.queue_name == name]
    if errors:
        raise errors[0]
    if not queues:
        names = {queue.queue_name for queue in loaded} | {ref.name for ref in scanned.detected}
        raise await _not_found_error(transport, scanned, target, sorted(names - {name, ""}))
    for likely_prefix in queues[0].likely_prefixes(server):
        queues = [queue for queue in queues if queue.prefix == likely_prefix] or queues
    return _pick_one(queues, group)


async def suggest_elsewhere(transport: Transport, target: RescueTarget) -> str:
    """A hint if another system or another prefix has a queue with the target's name."""
    selection = QueueSelection([target.queue])
    scanned = await scan.scan_database(transport, selection)
    loading = scan.load_queues(ForeignServer(transport), scanned, selection, lambda *_: None)
    commands = [queue.rescue_command() async for queue in loading if queue.is_judged]
    return f"Did you mean {' or '.join(commands[:_MAX_SUGGESTIONS])}?" if commands else ""


async def _not_found_error(
    transport: Transport, scanned: ScanResult, target: RescueTarget, other_names: list[str]
) -> QctlError:
    """If the scan was incomplete, the queue may exist, so the scan's own error is returned."""
    system, name, prefix, _ = target
    hint = suggest_similar(name, other_names) or "qctl survey lists all queues."
    notes, _ = await read_server_notes(transport)
    hint += "".join(f" Also, {note}." for note in notes)
    where = "" if prefix is None else f" under the prefix {prefix}"
    not_found = NotFound(f"{system} has no queue named {name}{where}", hint)
    return scanned.down or scanned.denied or not_found


def _pick_one(queues: list[SystemQueue], group: str | None) -> SystemQueue:
    """Pick among queues of the same name, or raise an error that lists the flags to choose by."""
    name = queues[0].queue_name
    is_stream = queues[0].group is not None
    if group is not None and not is_stream:
        raise InvalidInput("--group is for streams only")
    matching = [queue for queue in queues if group in (None, queue.group)]
    if len(matching) == 1:
        return matching[0]
    option = "group" if is_stream else "prefix"
    flags = " or ".join(
        f"--{option} {shell_quote(getattr(queue, option))}" for queue in queues[:_MAX_SUGGESTIONS]
    )
    if not matching:
        raise NotFound(f"{name} has no group named {group}", f"Give {flags}.")
    raise InvalidInput(f"{name} exists with more than one {option}", f"Give {flags}.")
