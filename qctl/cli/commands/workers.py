"""`qctl workers`: list the workers of queues."""

from dataclasses import asdict

from qctl.cli import error_handling, global_options, options, output, selected_queues
from qctl.cli.render import listing
from qctl.cli.render.workers import worker_cells


def workers(queue_name: options.QueueNameOrAll = None, match: options.QueuePattern = None) -> None:
    """List the running workers, and workers that stopped or died within the last hour.

    Example: qctl workers mail
    """
    selected_queues.refuse_name_with_match(has_name=queue_name is not None, match=match)
    client = global_options.client()
    codes: list[int] = []
    if queue_name is None:
        reports = client.workers(match=match, on_problem=error_handling.problem_reporter(codes))
    else:
        reports = client.queue(queue_name).workers()
        if not reports:
            client.expect(queue_name)
    if output.as_json:
        output.print_json_lines(asdict(report) for report in reports)
    elif reports:
        now = client.queue(reports[0].queue).now()
        rows = [worker_cells(report, now) for report in reports]
        widths = listing.column_widths(rows)
        header = {column: column for column in widths}
        for row in [header, *rows]:
            output.line(listing.format_row(row, widths))
    if not (output.as_json or codes or any(report.alive for report in reports)):
        output.note("no worker is alive. PHP workers and scripts that use claim are not listed")
    error_handling.exit_with_most_serious(codes)
