"""workers"""

from dataclasses import asdict

from qctl.cli import error_handling, global_options, options, output, selection
from qctl.cli.render import listing
from qctl.cli.render.workers import cells


def workers(queue: options.OptionalQueue = None, match: options.Match = None) -> None:
    """List who is working, and who has stopped or died within the last hour.

    Example: qctl workers mail
    """
    selection.at_most_one(queue is not None, match)
    client, codes = global_options.client(), list[int]()
    if queue is None:
        reports = client.workers(match=match, on_problem=selection.reporter(codes))
    elif not (reports := client.queue(queue).workers()):
        client.expect(queue)
    if output.as_json:
        output.write(b"".join(output.json_line(asdict(report)) for report in reports))
    elif reports:
        now = client.queue(reports[0].queue).now()
        rows = [cells(report, now) for report in reports]
        widths = listing.widths_of(rows)
        for row in [{name: name for name in widths}, *rows]:
            output.line(listing.line(row, widths))
    if not (output.as_json or codes or any(report.alive for report in reports)):
        output.note("no worker is alive. Claim loops and PHP workers are not listed")
    error_handling.finish(codes)
