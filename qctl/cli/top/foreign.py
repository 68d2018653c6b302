"""What --foreign adds to top: a row for each surveyed queue, and behind it its stuck jobs."""

from functools import partial
from itertools import islice
from typing import Any

from rich.text import Text

from qctl.blocking import Client
from qctl.cli import global_options
from qctl.cli.render import rescue, survey, table
from qctl.cli.top import pages
from qctl.cli.top.actions import Action, Actions
from qctl.cli.top.pages import MOST_ROWS, Page, Row
from qctl.health.survey import Surveyed
from qctl.text import command, counted, printable, shell_word

_COLUMNS = {"PENDING": "pending", "DELAYED": "delayed", "CLAIMED": "held", "EXPIRED": "stuck"}
_COLUMNS |= {"FAILED": "failed", "WORKERS": "workers"}


class AllQueues(pages.Queues):
    def __init__(self, client: Client, match: str | None, older_than: float | None) -> None:
        super().__init__(client, match)
        self._older_than = older_than

    def look(self) -> list[Row]:
        own = self.views()
        found = self._client.survey(match=self._match, older_than=self._older_than)
        self.problem = self.problem or next(iter(found.errors), None)
        is_own = {(system, self._client.namespace) for system in ("qctl", "utopia")}
        others = [each for each in found.queues if (each.system, each.prefix) not in is_own]
        self.remark = pages.remark_on([*own, *others])
        rows = [(view.has_problem, self.row(view)) for view in own]
        rows += ((each.has_problem, self._other_row(each)) for each in others)
        return [row for _, row in sorted(rows, key=lambda pair: not pair[0])]

    def _other_row(self, each: Surveyed) -> Row:
        cells = {"QUEUE": survey.name_cell(each)}
        cells |= {heading: survey.cell(each, name) for heading, name in _COLUMNS.items()}
        cells["OLDEST"] = table.age_cell(each.oldest_pending_seconds)
        values = {heading: getattr(each, name) for heading, name in _COLUMNS.items()}
        return Row(
            (each.system, each.prefix, each.queue, each.group),
            cells,
            partial(pages.findings, each.title, each),
            partial(StuckJobs, self._client, each),
            partial(_actions, self._client, each),
            values | {"OLDEST": each.oldest_pending_seconds},
        )


def _actions(client: Client, each: Surveyed) -> Actions:
    """A stream's rescue needs a choice, which its details suggest."""
    offered: Actions = {}
    for finding in each.findings:
        if finding.topic in ("stuck", "expired", "failed") and finding.fix and each.group is None:
            failed, fix = finding.topic == "failed", finding.fix
            if each.system == "qctl":  # its findings suggest other commands than a rescue
                flags = f"--prefix {shell_word(each.prefix)}" + " --failed" * failed
                fix = command("rescue qctl", each.queue, flags)
            offered["retry" if failed else "reclaim"] = _rescue(client, each, failed, fix)
    return offered


def _rescue(client: Client, each: Surveyed, failed: bool, fix: str) -> Action:
    choice: dict[str, Any] = {"prefix": each.prefix, "older_than": each.older_than_seconds}
    run = partial(client.rescue, each.system, each.queue, failed=failed, **choice)

    def preview() -> str:
        plan = run(dry_run=True)
        return f"That is {counted(plan.requeued, 'job')}. {plan.risk}"

    question = f"Requeue the {'failed' if failed else 'stuck'} jobs of {each.title}?"
    return Action(question, global_options.aimed(fix), lambda: rescue.line(run()), preview)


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
            age = {"AGE": job.age_seconds}
            rows.append(Row((job.id, number), cells, details.copy, None, actions, age))
        self.remark = "the first " * (len(rows) == MOST_ROWS) + counted(len(rows), "stuck job")
        return rows
