"""Opens a batch before the first message of a publish, and closes the batch after the last."""

import json
from datetime import UTC, datetime
from typing import Self

from qctl.connection.store import Store
from qctl.errors import Conflict, InvalidInput, NotFound, QctlError
from qctl.format import json_lines
from qctl.format.hand_on import nonce_and_durability
from qctl.format.keys import check_name
from qctl.models import Status
from qctl.storage import batches
from qctl.storage.batches import Batch, BatchRecord


def check_options(name: str | None, then: str | None, *, replace: bool) -> None:
    if name is None:
        raise InvalidInput("--then needs --batch")
    batches.check_name(name)
    if then is not None:
        check_name("next queue's name", then)
    if replace:
        raise InvalidInput(
            "--batch does not go with --replace, because a repeat would run messages twice"
        )


class BatchPublish:
    """The batch of one publish. `outside` counts the existing ids that are not in the batch."""

    def __init__(self, store: Store, record: BatchRecord) -> None:
        self.reference = f"{record['number']} {record['opened_at']}"  # for lua/publish.lua
        self.outside = 0
        self._store = store
        self._record = record
        self._name = record["name"]

    @classmethod
    async def open(cls, store: Store, name: str, then: str | None) -> Self:
        """Open the batch. If it exists already, this publish is a repeat."""
        store.needs_all_keys = True
        now_ms = await store.now_ms()
        now = datetime.fromtimestamp(now_ms / 1000, UTC)
        wanted = {
            "queue": store.name,
            "next_queue": then or "",
            # With the time, the next queue does not take a later batch of this name for a repeat.
            "completion_id": f"{store.name}/{name}@{json_lines.format_time(now)}",
            "opened_at": now_ms,
            "transfer_options": nonce_and_durability(store.transport.durability).decode(),
        }
        record = batches.parse(await store.write_durably("batch", "open", name, json.dumps(wanted)))
        if not record:
            raise Conflict(
                f"{store.name} had a batch named {name}, which completed over 7 days ago",
                "Nothing was published. A new batch needs a new name.",
            )
        if then and then != record["next_queue"]:
            stored = f"--then {record['next_queue']}" if record["next_queue"] else "no --then"
            raise Conflict(
                f"batch {name} is {record['state']} already, and has {stored}",
                "Nothing was published. A new batch needs a new name.",
            )
        return cls(store, record)

    def status_of_outsider(self, state: str | None) -> Status:
        """Decide about a repeated id that was first published outside this batch.

        Only a message that is done can be left out of the batch. With any other message left out,
        the batch would report success for a row that has not run.
        """
        if self._record["state"] != "open":
            return Status.EXISTING
        if state != "done":
            return Status.CONFLICT
        self.outside += 1
        return Status.EXISTING

    def refusal(self, reason: bytes, id: str) -> QctlError:
        """Return the error for a script that has stopped with "closed" or "deleted"."""
        if reason == b"closed":
            if self._record["state"] == "open":  # another publish has closed the batch
                self._record["state"] = "closed"
            return Conflict(
                f"batch {self._name} is {self._record['state']}, so the new id {id} cannot join it",
                "That message and the later ones were not published. Give a new batch name.",
            )
        return NotFound(f"batch {self._name} was purged or deleted during this publish")

    def explain_open(self, error: QctlError) -> QctlError:
        """Add to the hint of an error that keeps the publish from closing the batch."""
        if self._record["state"] == "open" and isinstance(error, InvalidInput | Conflict):
            advice = "The batch stays open. Correct the problem, and publish the whole input again."
            error.hint = f"{error.hint} {advice}".strip()
        return error

    async def close(self) -> Batch:
        record = await batches.change(self._store, "close", self._record)
        if not record:
            raise self.refusal(b"deleted", "")
        if record["state"] == "complete":
            await batches.forward_completions(self._store)
        return batches.to_batch(record)
