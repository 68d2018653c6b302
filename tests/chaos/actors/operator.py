"""The one actor that gives operators' commands. It names by id the messages that each is for."""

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
from tests.chaos.history import read, scripts_run
from tests.chaos.terms import BULK, KEYED, QUEUES, SPARE


def operator(actor):
    """Once the file `calm` exists, it only brings messages back."""
    own = _Operator(actor)
    acts = [own.move_paused, own.cancel, own.export_bulk, own.move, own.edit, own.quarantine]
    acts += [own.export, own.hurry, own.force, own.rehearse]
    given = sum(record["event"] == "ask" for record in read(actor.path))
    turns = itertools.islice(itertools.cycle(acts), given, None)
    rare = {"remove": own.cancel, "edit": own.edit}  # scripts, each with an act that runs it
    rare |= dict.fromkeys(("forget_ids", "delete", "skip_delay", "replace"), own.rehearse)
    while True:
        is_calm, run = actor.path.with_name("calm").exists(), scripts_run(actor.path.parent)
        with suppress(*FAILURES):
            purges = not is_calm and ("import" not in run or actor.chance.random() < 0.3)
            own.clear_up(purges)
            if is_calm:
                actor.note("calm")
        overdue = dict.fromkeys(act for script, act in rare.items() if script not in run)
        for act in () if is_calm else (*itertools.islice(turns, 3), *overdue):
            with suppress(*FAILURES):
                act()
        time.sleep(0.1)


class _Operator:
    def __init__(self, actor):
        self._actor, self._chance = actor, actor.chance
        self._queues = {name: actor.client.queue(name) for name in QUEUES}
        self._bulk, self._keyed = self._queues[BULK], self._queues[KEYED]

    def _command(self, operation, queue, ids, call):
        if ids:
            with self._actor.asking(operation, queue.name, is_one_step=False, ids=ids) as answer:
                try:
                    result = call()
                except (qctl.NotFound, qctl.Conflict) as error:
                    result = error.partial
                answer |= {"statuses": result} if isinstance(result, dict) else {}

    def _some(self, queue, count, state=None, **filters):
        found = itertools.islice(queue.messages(state, **filters), count)
        return sorted({message.id for message in found})

    def _of_a_key(self, count):
        for _ in range(20):  # they come in bursts
            if waiting := list(itertools.islice(self._keyed.messages("pending"), 50)):
                break
            time.sleep(0.05)
        return waiting and self._some(self._keyed, count, key=self._chance.choice(waiting).key)

    def clear_up(self, purges):
        """What it has left undone, if it was cut short, and what has failed since."""
        for backup in self._actor.path.parent.glob("*.backup"):
            with suppress(qctl.InvalidInput):  # it is cut off, and imported up to there
                self._bulk.import_(backup)
            backup.unlink()
        self._keyed.resume()
        self._end_holds()
        for queue, state in itertools.product(self._queues.values(), ("failed", "quarantined")):
            ids = self._some(queue, 1000, state)
            if purges and (queue, state) == (self._bulk, "failed"):  # for the next call to import
                backup = self._actor.path.with_name(f"{os.urandom(8).hex()}.backup")
                self._command(
                    "purge", queue, ids, partial(queue.purge, state, ids=ids, backup=backup)
                )
            else:
                self._command("retry", queue, ids, partial(queue.retry, ids=ids, state=state))

    def _end_holds(self):
        """Backdates those of a removal that was cut short, which last for minutes."""
        store = self._keyed._source._store
        key, far = store.keys.part("blocked"), int(time.time() + 60) * 1000
        for ticket in blocking.run(store.run_command("ZRANGEBYSCORE", key, far, "+inf")):
            blocking.run(store.run_command("ZADD", key, "XX", 10, ticket))

    def cancel(self):
        ids = self._of_a_key(2) + self._some(self._keyed, 1, "claimed")
        self._command("cancel", self._keyed, ids, partial(self._keyed.cancel, *ids))

    def edit(self):
        for id in self._of_a_key(3):
            edit = partial(self._keyed.edit, id, {"edited": time.time()})
            self._command("edit", self._keyed, [id], edit)

    def move(self):
        ids = self._of_a_key(100)
        self._command("move", self._keyed, ids, partial(self._keyed.move, SPARE, ids=ids))

    def move_paused(self):
        self._keyed.pause()
        self.move()
        self._keyed.resume()

    def quarantine(self):
        ids = self._of_a_key(2) + self._some(self._keyed, 1, "claimed")
        self._command("quarantine", self._keyed, ids, partial(self._keyed.quarantine_many, ids))

    def hurry(self):
        ids = self._some(self._bulk, 20, "delayed")
        self._command("hurry", self._bulk, ids, partial(self._bulk.retry, ids=ids, state="delayed"))

    def force(self):
        queue = self._chance.choice([self._bulk, self._keyed])
        for message in itertools.islice(queue.messages("claimed"), 1):
            holder = int(message.owner.rpartition(":")[2])
            with self._actor.asking("force", queue.name, is_one_step=False, holder=holder):
                queue.reclaim(owner=message.owner, force=True)

    def export(self):
        self._export(self._keyed)

    def export_bulk(self):
        self._export(self._bulk)

    def _export(self, queue):
        file = io.BytesIO()
        with self._actor.asking("export", queue.name) as answer:
            queue.export(file, since=86400)  # a filter, so that it leaves out the id records
            records = map(json.loads, file.getvalue().splitlines())
            answer["ids"] = [record["id"] for record in records if record["type"] == "message"]

    def rehearse(self):
        """The scripts that have no place on a queue whose messages are counted."""
        scratch = self._actor.client.queue("scratch")
        for step in (partial(scratch.purge, "all", forget_ids=True), scratch.delete):
            with suppress(qctl.QctlError):
                scratch.publish("x", id="x", delay=1)
                step()
        with suppress(qctl.QctlError):
            scratch.publish("x", id="x", delay=1, replace=True)
            run_jobs(scratch, lambda job: None)
