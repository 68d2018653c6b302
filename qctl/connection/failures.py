"""Classifies redis-py's exceptions: the command did not run, was refused, or may have run."""

import re
import ssl

from redis import exceptions

from qctl.connection.urls import Address
from qctl.errors import QctlError, Refused, Unavailable

REDIS_ERRORS = (exceptions.RedisError, OSError)  # all that a link's connection can raise

# Error replies that mean "not now": the server has not run the command. If a script gets such an
# error at its first write, Redis 6.2 wraps the error in other text, with ": -" before the code.
_NOT_READY = re.compile(
    r"(?:^|: -)(?:TRYAGAIN|CLUSTERDOWN|MASTERDOWN|LOADING|READONLY|NOREPLICAS|BUSY)\b"
    r"|while the cluster is down|max number of clients"
)
_OUT_OF_MEMORY = re.compile(r"(?:^|: -)OOM\b")
_BAD_LOGIN = re.compile(r"^(?:NOAUTH|WRONGPASS|AUTH|invalid password|Client sent AUTH)\b")
_DENIED = re.compile(r"^NOPERM|ACL failure|The user executing the script")
# A refusal from one of qctl's own scripts. The markers set it apart from the text that Redis adds.
_SCRIPT_REFUSAL = re.compile(r"\[qctl\](.*)\[/qctl\]", re.DOTALL)


class NotReady(Exception):
    """The command did not run, and may work later or elsewhere."""


def is_error_reply(error: Exception) -> bool:
    """True if the server sent this error, and False if the connection failed."""
    return isinstance(error, exceptions.ResponseError)


def may_be_unavailable_command(error: Exception) -> bool:
    """Whether an error reply may mean only that this command is unknown, disabled or denied."""
    text = error_text(error)
    return not (_NOT_READY.search(text) or _BAD_LOGIN.search(text))


def error_text(error: Exception) -> str:
    """Return the error's message, trimmed so that it can be quoted inside a sentence."""
    return str(error).removeprefix("ERR ").rstrip(". ")


def classify_error_reply(error: Exception) -> NotReady | Refused:
    """Return the exception to raise for an error reply."""
    text = error_text(error)
    if refusal := _SCRIPT_REFUSAL.search(text):
        cause, separator, advice = refusal[1].rpartition(". Nothing was changed. ")
        return Refused(cause, hint=separator.removeprefix(". ") + advice)
    if _NOT_READY.search(text):
        return NotReady(text)
    if _BAD_LOGIN.search(text):
        return Refused(
            "Redis refused the login: the user or the password is wrong, missing or not expected",
            "Give the password in QCTL_PASSWORD, --password-file or the URL.",
        )
    if _OUT_OF_MEMORY.search(text):
        return Refused(
            "Redis is out of memory (maxmemory), and stored nothing from this step",
            "Claims, settlements and reclaims still run: consume or purge, or raise maxmemory.",
        )
    if _DENIED.search(text):
        return Refused(
            f"Redis denied permission: {text}",
            "qctl's docs/reference/connections.md has the ACL it needs.",
        )
    return Refused(f"Redis refused: {text}")


def classify_connect_error(error: Exception, address: Address) -> NotReady | QctlError:
    """Return the exception to raise for an error that came before a command was fully sent."""
    if is_error_reply(error):
        return classify_error_reply(error)
    # If either side refuses a certificate, retrying will not help, so this is not `NotReady`.
    origin = error if isinstance(error, ssl.SSLError) else error.__cause__ or error.__context__
    if isinstance(origin, ssl.SSLError) and not isinstance(origin, ssl.SSLEOFError):
        return Unavailable(
            f"TLS with {address} failed: {origin}",
            "Check the URL's scheme and its ssl_ca_certs, ssl_certfile and ssl_keyfile.",
        )
    return NotReady(getattr(origin, "strerror", None) or error_text(error))
