"""`qctl schedule list`: list schedules, with their next and last times."""

from dataclasses import asdict

from qctl.cli import error_handling, global_options, options, output, selected_queues
from qctl.cli.render import listing
from qctl.cli.render.schedules import schedule_cells


def list_(queue_name: options.QueueNameOrAll = None, match: options.QueuePattern = None) -> None:
    """List schedules, each with its next time, its last time and its last outcome.

    Example: qctl schedule list reports
    """
    selected_queues.refuse_name_with_match(has_name=queue_name is not None, match=match)
    client = global_options.client()
    codes: list[int] = []
    if queue_name is None:
        found = client.schedules(match=match, on_problem=error_handling.problem_reporter(codes))
    else:
        found = client.queue(queue_name).schedule.list()
    if output.as_json:
        output.print_json_lines(map(asdict, found))
    elif found:
        now = client.queue(found[0].queue).now()
        listing.TablePrinter().print_rows([schedule_cells(schedule, now) for schedule in found])
    elif not codes:
        output.note("no schedules")
    error_handling.exit_with_most_serious(codes)
