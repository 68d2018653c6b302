"""The only actor that runs operators' commands.

Most commands select their messages by id, so that the rules know which messages were affected.
"""

import io
import itertools
import json
import os
import time
from contextlib import suppress
from functools import partial

import qctl
from qctl.connection import blocking
from qctl.testing import run_jobs
from tests.chaos.actors.actor import FAILURES
from tests.chaos.history import read, read_script_counts
from tests.chaos.workload import BULK, KEYED, QUEUES, SPARE


def operator(actor):
    """Run the commands in rotation. Once the file `wind_down` exists, only restore messages."""
    commands = _Operator(actor)
    actions = [
        commands.move_paused,
        commands.cancel,
        commands.export_bulk,
        commands.move,
        commands.edit,
        commands.quarantine,
        commands.export,
        commands.skip_delay,
        commands.force_reclaim,
        commands.run_rare_scripts,
    ]
    requests_so_far = sum(record["event"] == "request" for record in read(actor.path))
    # After a restart, skip ahead, so that the rotation does not always begin at its first action.
    rotation = itertools.islice(itertools.cycle(actions), requests_so_far, None)
    # Every script must run at least once, so these actions repeat until their script has run.
    action_by_rare_script = {"remove": commands.cancel, "edit": commands.edit}
    action_by_rare_script |= dict.fromkeys(
        ("forget_ids", "delete", "skip_delay", "schedule"), commands.run_rare_scripts
    )
    while True:
        is_winding_down = actor.path.with_name("wind_down").exists()
        script_counts = read_script_counts(actor.path.parent)
        with suppress(*FAILURES):
            should_purge = not is_winding_down and (
                "import" not in script_counts or actor.rng.random() < 0.3
            )
            commands.restore_messages(should_purge)
            if is_winding_down:
                actor.record_event("wind_down")
        overdue = dict.fromkeys(
            action
            for script, action in action_by_rare_script.items()
            if script not in script_counts
        )
        for action in () if is_winding_down else (*itertools.islice(rotation, 3), *overdue):
            with suppress(*FAILURES):
                action()
        time.sleep(0.1)


class _Operator:
    def __init__(self, actor):
        self._actor, self._rng = actor, actor.rng
        self._queues = {name: actor.client.queue(name) for name in QUEUES}
        self._bulk, self._keyed = self._queues[BULK], self._queues[KEYED]

    def _run_recorded(self, operation, queue, ids, call):
        if ids:
            with self._actor.recording_call(
                operation, queue.name, is_atomic=False, ids=ids
            ) as answer:
                try:
                    result = call()
                except (qctl.NotFound, qctl.Conflict) as error:
                    result = error.partial
                if isinstance(result, dict):
                    answer["statuses"] = result

    def _first_ids(self, queue, count, state=None, **filters):
        found = itertools.islice(queue.messages(state, **filters), count)
        return sorted({message.id for message in found})

    def _ids_of_random_key(self, count):
        for _ in range(20):  # pending messages come in bursts
            if waiting := list(itertools.islice(self._keyed.messages("pending"), 50)):
                break
            time.sleep(0.05)
        return waiting and self._first_ids(self._keyed, count, key=self._rng.choice(waiting).key)

    def restore_messages(self, should_purge):
        """Finish any interrupted commands, and retry the dead letters.

        With `should_purge`, the failed messages of BULK are purged to a backup file instead. The
        next call imports that file.
        """
        for backup in self._actor.path.parent.glob("*.backup"):
            with suppress(qctl.InvalidInput):  # a truncated backup is imported up to the cut
                self._bulk.import_(backup)
            backup.unlink()
        self._keyed.resume()
        self._expire_key_locks()
        for queue, state in itertools.product(self._queues.values(), ("failed", "quarantined")):
            ids = self._first_ids(queue, 1000, state)
            if should_purge and (queue, state) == (self._bulk, "failed"):
                backup = self._actor.path.with_name(f"{os.urandom(8).hex()}.backup")
                self._run_recorded(
                    "purge", queue, ids, partial(queue.purge, state, ids=ids, backup=backup)
                )
            else:
                self._run_recorded("retry", queue, ids, partial(queue.retry, ids=ids, state=state))

    def _expire_key_locks(self):
        """Expire the key locks of an interrupted removal, which would otherwise last minutes."""
        store = self._keyed._source._store
        key, in_a_minute = store.keys.part("blocked"), int(time.time() + 60) * 1000
        for order_entry in blocking.run(
            store.run_command("ZRANGEBYSCORE", key, in_a_minute, "+inf")
        ):
            blocking.run(store.run_command("ZADD", key, "XX", 10, order_entry))

    def cancel(self):
        ids = self._ids_of_random_key(2) + self._first_ids(self._keyed, 1, "claimed")
        self._run_recorded("cancel", self._keyed, ids, partial(self._keyed.cancel, *ids))

    def edit(self):
        for id in self._ids_of_random_key(3):
            edit = partial(self._keyed.edit, id, {"edited": time.time()})
            self._run_recorded("edit", self._keyed, [id], edit)

    def move(self):
        ids = self._ids_of_random_key(100)
        self._run_recorded("move", self._keyed, ids, partial(self._keyed.move, SPARE, ids=ids))

    def move_paused(self):
        self._keyed.pause()
        self.move()
        self._keyed.resume()

    def quarantine(self):
        ids = self._ids_of_random_key(2) + self._first_ids(self._keyed, 1, "claimed")
        self._run_recorded(
            "quarantine", self._keyed, ids, partial(self._keyed.quarantine_many, ids)
        )

    def skip_delay(self):
        ids = self._first_ids(self._bulk, 20, "delayed")
        self._run_recorded(
            "skip_delay", self._bulk, ids, partial(self._bulk.retry, ids=ids, state="delayed")
        )

    def force_reclaim(self):
        queue = self._rng.choice([self._bulk, self._keyed])
        for message in itertools.islice(queue.messages("claimed"), 1):
            owner = int(message.owner.rpartition(":")[2])
            with self._actor.recording_call(
                "force_reclaim", queue.name, is_atomic=False, owner=owner
            ):
                queue.reclaim(owner=message.owner, force=True)

    def export(self):
        self._export(self._keyed)

    def export_bulk(self):
        self._export(self._bulk)

    def _export(self, queue):
        file = io.BytesIO()
        with self._actor.recording_call("export", queue.name) as answer:
            queue.export(file, since=86400)  # with a filter, an export has no id records
            records = map(json.loads, file.getvalue().splitlines())
            answer["ids"] = [record["id"] for record in records if record["type"] == "message"]

    def run_rare_scripts(self):
        """Run the scripts that would spoil the counted queues, on a scratch queue."""
        scratch = self._actor.client.queue("scratch")
        with suppress(qctl.QctlError):
            scratch.schedule.set("yearly", cron="@yearly", tz="UTC")
        for step in (partial(scratch.purge, "all", forget_ids=True), scratch.delete):
            with suppress(qctl.QctlError):
                scratch.publish("x", id="x", delay=1)
                step()
        with suppress(qctl.QctlError):
            scratch.publish("x", id="x", delay=1, replace=True)
            run_jobs(scratch, lambda job: None)
