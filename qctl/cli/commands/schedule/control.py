"""`qctl schedule run`, `pause`, `resume` and `remove`."""

from qctl.cli import global_options, options, output
from qctl.cli.render.schedules import print_change


def run(queue_name: options.QueueName, name: options.ScheduleName) -> None:
    """Publish a schedule's message now. The schedule's ticks do not change.

    Example: qctl schedule run reports nightly
    """
    published = global_options.queue(queue_name).schedule.run(name)
    output.result(
        {"status": published.status, "queue": queue_name, "name": name, "id": published.id},
        f"{published.status} {published.id}",
    )


def pause(queue_name: options.QueueName, name: options.ScheduleName) -> None:
    """Stop a schedule's ticks. A message that is already published still runs.

    Example: qctl schedule pause reports nightly
    """
    print_change(global_options.queue(queue_name).schedule.pause(name))


def resume(queue_name: options.QueueName, name: options.ScheduleName) -> None:
    """Resume a paused schedule. Ticks that fell due during the pause are not published.

    Example: qctl schedule resume reports nightly
    """
    print_change(global_options.queue(queue_name).schedule.resume(name))


def remove(queue_name: options.QueueName, name: options.ScheduleName) -> None:
    """Delete a schedule. A message that is already published still runs.

    Example: qctl schedule remove reports nightly
    """
    global_options.queue(queue_name).schedule.remove(name)
    output.result({"status": "removed", "queue": queue_name, "name": name}, f"removed {name}")
