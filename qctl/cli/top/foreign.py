"""What --foreign adds to top: a row for each surveyed queue, and behind it its stuck jobs."""

from functools import partial
from itertools import islice
from typing import Any

from rich.text import Text

from qctl.cli import settings
from qctl.cli.render import rescue, survey, table
from qctl.cli.top import pages
from qctl.cli.top.actions import Action, Actions
from qctl.cli.top.pages import MOST_ROWS, Page, Row
from qctl.client import Client
from qctl.foreign.survey import Surveyed
from qctl.text import counted, printable

_COLUMNS = {"PENDING": "pending", "CLAIMED": "held", "STUCK": "stuck", "FAILED": "failed"}


class AllQueues(pages.Queues):
    def __init__(self, client: Client, match: str | None, older_than: float | None) -> None:
        super().__init__(client, match)
        self._older_than = older_than

    def look(self) -> list[Row]:
        own = super().look()
        found = self._client.survey(match=self._match, older_than=self._older_than)
        self.problem = self.problem or next(iter(found.errors), None)
        is_own = {(system, self._client.namespace) for system in ("qctl", "utopia")}
        others = [each for each in found.queues if (each.system, each.prefix) not in is_own]
        rows = sorted([*own, *map(self._other_row, others)], key=lambda row: not _is_marked(row))
        self.remark = (
            f"{counted(len(rows), 'queue')}, {sum(map(_is_marked, rows)):,} with a problem"
        )
        return rows

    def _other_row(self, each: Surveyed) -> Row:
        cells = {"QUEUE": survey.name_cell(each)}
        cells |= {heading: survey.cell(each, name) for heading, name in _COLUMNS.items()}
        cells["OLDEST"] = table.age_cell(each.oldest_pending_seconds)
        cells["WORKERS"] = survey.cell(each, "workers")
        return Row(
            (each.system, each.prefix, each.queue, each.group),
            cells,
            partial(pages.findings, each.title, each.error, each.findings),
            partial(StuckJobs, self._client, each),
            partial(_actions, self._client, each),
        )


def _is_marked(row: Row) -> bool:
    return row.cells["QUEUE"].plain.startswith("!")


def _actions(client: Client, each: Surveyed) -> Actions:
    """A stream's rescue needs a choice, which its details suggest."""
    offered: Actions = {}
    for finding in each.findings:
        if finding.topic in ("stuck", "failed") and finding.fix and each.group is None:
            failed = finding.topic == "failed"
            offered["retry" if failed else "reclaim"] = _rescue(client, each, failed, finding.fix)
    return offered


def _rescue(client: Client, each: Surveyed, failed: bool, fix: str) -> Action:
    choice: dict[str, Any] = {"prefix": each.prefix, "older_than": each.older_than_seconds}
    run = partial(client.rescue, each.system, each.queue, failed=failed, **choice)

    def preview() -> str:
        plan = run(dry_run=True)
        return f"That is {counted(plan.requeued, 'job')}. {plan.risk}"

    question = f"Requeue the {'failed' if failed else 'stuck'} jobs of {each.title}?"
    return Action(question, settings.aimed(fix), lambda: rescue.line(run()), preview)


class StuckJobs(Page):
    elastic = ("ID", "TASK", "HOLDER", "NOT RESCUED, SINCE")

    def __init__(self, client: Client, of: Surveyed) -> None:
        self.title, self._client, self._of = of.title, client, of

    def look(self) -> list[Row]:
        of, rows = self._of, []
        actions = partial(_actions, self._client, of)
        found = self._client.stuck(of.queue, system=of.system, older_than=of.older_than_seconds)
        own = (job for job in found if (job.prefix, job.group) == (of.prefix, of.group))
        for number, job in enumerate(islice(own, MOST_ROWS)):
            said = survey.job_cells(job).items()
            cells = {
                name: Text(text) for name, text in said if text and name in (*self.elastic, "AGE")
            }
            details = [Text(printable(text)) for text in (job.id, job.task, job.obstacle) if text]
            rows.append(Row((job.id, number), cells, details.copy, None, actions))
        self.remark = "the first " * (len(rows) == MOST_ROWS) + counted(len(rows), "stuck job")
        return rows
