"""Sends several commands on one link before reading their replies."""

from typing import Any

from qctl.connection import failures
from qctl.connection.links import Command, Link, LinkPool
from qctl.errors import OutcomeUnknown


async def run_pipeline(
    link: Link, pool: LinkPool, commands: dict[int, Command], writes: bool, timeout: float
) -> dict[int, Any]:
    """Return the replies under the same indexes as `commands`, and release or close the link.

    The reply to a command on a key of the wrong type is a `Refused`. A command that got any other
    error reply is left out, so that the caller can run it again alone. If the connection fails,
    unanswered reads are left out too, but writes raise `OutcomeUnknown`.
    """
    replies = {}
    try:
        await link.send(list(commands.values()), timeout)
        for index in commands:
            try:
                replies[index] = await link.read(timeout)
            except failures.REDIS_ERRORS as error:
                if not failures.is_error_reply(error):
                    raise
                if str(error).startswith("WRONGTYPE"):
                    replies[index] = failures.classify_error_reply(error)
    except failures.REDIS_ERRORS as error:
        link.close()
        if writes:
            raise OutcomeUnknown(
                f"outcome unknown: {link.address} did not answer ({failures.error_text(error)})"
            ) from None
    else:
        pool.release(link)
    return replies
