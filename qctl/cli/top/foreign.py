"""What --foreign adds to top: a row for each surveyed queue, which opens to its stuck jobs."""

from functools import partial
from itertools import islice

from rich.text import Text

from qctl.blocking import Client
from qctl.cli import global_options
from qctl.cli.render import rescue, survey, table
from qctl.cli.top import pages
from qctl.cli.top.actions import Action, Actions
from qctl.cli.top.pages import MAX_ROWS, TopPage
from qctl.cli.top.row import TableRow, finding_details, fixed_details
from qctl.health.survey import SurveyedQueue
from qctl.text import format_count, shell_quote, suggest_command

# The field of `SurveyedQueue` that fills each column of the table of queues.
_FIELD_BY_HEADING = {
    "PENDING": "pending",
    "DELAYED": "delayed",
    "CLAIMED": "held",
    "EXPIRED": "stuck",
    "FAILED": "failed",
    "WORKERS": "workers",
}


class AllQueuesPage(pages.QueuesPage):
    """The first page with --foreign: the namespace's queues, and all others that a survey finds."""

    def __init__(self, client: Client, match: str | None, older_than: float | None) -> None:
        super().__init__(client, match)
        self._older_than = older_than

    def load_rows(self) -> list[TableRow]:
        overviews = self._read_overviews()
        result = self._client.survey(match=self._match, older_than=self._older_than)
        if result.errors and not self.partial_error:
            self.partial_error = result.errors[0]
        foreign_queues = [queue for queue in result.queues if not self._is_in_namespace(queue)]
        self.subtitle = pages.queues_subtitle([*overviews, *foreign_queues])

        rows = [(overview.has_problem, self._queue_row(overview)) for overview in overviews]
        rows += [(queue.has_problem, self._foreign_row(queue)) for queue in foreign_queues]
        with_problem = [row for has_problem, row in rows if has_problem]
        healthy = [row for has_problem, row in rows if not has_problem]
        return with_problem + healthy

    def _is_in_namespace(self, queue: SurveyedQueue) -> bool:
        """Whether the queue is in the client's own namespace, and so has a row already."""
        return queue.system in ("qctl", "utopia") and queue.prefix == self._client.namespace

    def _foreign_row(self, queue: SurveyedQueue) -> TableRow:
        cells = {"QUEUE": survey.name_cell(queue)}
        sort_values = {"OLDEST": queue.oldest_pending_seconds}
        for heading, field in _FIELD_BY_HEADING.items():
            cells[heading] = survey.field_cell(queue, field)
            sort_values[heading] = getattr(queue, field)
        cells["OLDEST"] = table.age_cell(queue.oldest_pending_seconds)
        return TableRow(
            identity=(queue.system, queue.prefix, queue.queue, queue.group),
            cells=cells,
            sort_values=sort_values,
            details=partial(finding_details, queue.title, queue),
            actions=partial(_rescue_actions, self._client, queue),
            child_page=partial(StuckJobsPage, self._client, queue),
        )


def _rescue_actions(client: Client, queue: SurveyedQueue) -> Actions:
    """Offer to rescue the queue's stuck jobs and its failed jobs, where a finding has a fix."""
    if queue.group is not None:
        # To rescue a stream's entries, the user has to choose what becomes of them. The details
        # panel suggests a command.
        return {}
    actions: Actions = {}
    for finding in queue.findings:
        if not finding.fix:
            continue
        if finding.topic == "failed":
            actions["retry"] = _rescue_action(client, queue, finding.fix, failed=True)
        elif finding.topic in ("stuck", "expired"):
            actions["reclaim"] = _rescue_action(client, queue, finding.fix, failed=False)
    return actions


def _rescue_action(client: Client, queue: SurveyedQueue, fix: str, failed: bool) -> Action:
    """Build the rescue of the failed jobs, or else of the stuck jobs. `fix` is the finding's."""
    if queue.system == "qctl":  # its findings suggest drain or inspect, but top runs a rescue
        flags = f"--prefix {shell_quote(queue.prefix)}"
        if failed:
            flags += " --failed"
        fix = suggest_command("rescue qctl", queue.queue, flags)
    run_rescue = partial(
        client.rescue,
        queue.system,
        queue.queue,
        failed=failed,
        prefix=queue.prefix,
        older_than=queue.older_than_seconds,
    )

    def preview() -> str:
        plan = run_rescue(dry_run=True)
        return f"That is {format_count(plan.requeued, 'job')}. {plan.risk}"

    return Action(
        question=f"Requeue the {'failed' if failed else 'stuck'} jobs of {queue.title}?",
        command=global_options.with_connection_flags(fix),
        run=lambda: rescue.format_result(run_rescue()),
        preview=preview,
    )


class StuckJobsPage(TopPage):
    text_columns = ("ID", "TASK", "OWNER", "WHY NOT RESCUABLE")

    def __init__(self, client: Client, queue: SurveyedQueue) -> None:
        self.title = queue.title
        self._client = client
        self._queue = queue

    def load_rows(self) -> list[TableRow]:
        queue = self._queue
        # `stuck` also returns the jobs of queues with this name under other prefixes or groups.
        candidates = self._client.stuck(
            queue.queue, system=queue.system, older_than=queue.older_than_seconds
        )
        jobs = (job for job in candidates if (job.prefix, job.group) == (queue.prefix, queue.group))
        headings = (*self.text_columns, "AGE")
        rows = []
        for number, job in enumerate(islice(jobs, MAX_ROWS)):
            row = TableRow(
                identity=(job.id, number),
                cells={
                    heading: Text(cell)
                    for heading, cell in survey.job_cells(job).items()
                    if cell and heading in headings
                },
                sort_values={"AGE": job.age_seconds},
                details=fixed_details(job.id, job.task, job.obstacle),
                actions=partial(_rescue_actions, self._client, queue),
            )
            rows.append(row)
        total = format_count(len(rows), "stuck job")
        self.subtitle = f"the first {total}" if len(rows) == MAX_ROWS else total
        return rows
