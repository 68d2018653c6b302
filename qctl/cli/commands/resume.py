"""`qctl resume`: allow claims on a paused queue again."""

from qctl.cli import global_options, options, output


def resume(queue_name: options.QueueName) -> None:
    """Resume a paused queue, so that jobs start again.

    Example: qctl resume mail
    """
    policy = global_options.queue(queue_name).resume()
    output.print_pause_state(queue_name, policy.paused)
