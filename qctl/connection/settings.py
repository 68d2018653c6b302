"""What a connection is made from. Only this module reads the QCTL_ variables that describe one."""

import os
from dataclasses import dataclass, field

from qctl import redaction
from qctl.connection import urls
from qctl.connection.urls import Endpoint, Password
from qctl.errors import InvalidInput
from qctl.format import checks, keys
from qctl.input import durations
from qctl.models import Duration

_SWITCH = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


@dataclass(frozen=True)
class Settings:
    url: str = field(repr=False)
    endpoint: Endpoint
    namespace: str
    timeout: float
    replicas: int
    fsync: bool

    def variables(self) -> dict[str, str]:
        """What leads another qctl to the same server. A password given apart is not among them."""
        return {
            "QCTL_URL": self.url,
            "QCTL_NAMESPACE": self.namespace,
            "QCTL_TIMEOUT": durations.exact(max(self.timeout, 0.001)),
            "QCTL_REPLICAS": str(self.replicas),
            "QCTL_FSYNC": str(int(self.fsync)),
        }


def resolve(
    url: str | None,
    namespace: str | None,
    password: Password | None,
    timeout: Duration | None,
    replicas: int | None,
    fsync: bool | None,
) -> Settings:
    """The environment fills in what is None, and then the defaults do."""
    variable = os.environ.get
    url = variable("QCTL_URL", urls.DEFAULT_URL) if url is None else url
    namespace = variable("QCTL_NAMESPACE", "qctl") if namespace is None else namespace
    if timeout is None and (given := variable("QCTL_TIMEOUT")) is not None:
        timeout = parse_timeout("QCTL_TIMEOUT", given)
    if replicas is None:
        replicas = parse_replicas("QCTL_REPLICAS", variable("QCTL_REPLICAS", "0"))
    if fsync is None and (fsync := _SWITCH.get(variable("QCTL_FSYNC", "0").lower())) is None:
        raise InvalidInput("QCTL_FSYNC must be 1 or 0")

    if not isinstance(url, str):
        raise InvalidInput(f"the URL must be a string, not {type(url).__name__}")
    if not (password is None or isinstance(password, str | bytes) or callable(password)):
        raise InvalidInput("the password must be a string, or a function that returns one")
    if type(replicas) not in (int, bool) or not 0 <= replicas <= 1000:
        raise InvalidInput("the number of replicas must be a whole number from 0 to 1,000")
    checks.flags(fsync=fsync)
    endpoint = urls.parse(url, password, variable("QCTL_PASSWORD"))
    key_password = (endpoint.tls or {}).get("ssl_password")
    for each in (endpoint.password, endpoint.sentinel_password, key_password):
        redaction.remember(each)
    redaction.remember_url(url)
    redaction.remember(variable("QCTL_PASSWORD"))  # a job inherits it, even if it is not in use
    timeout = (endpoint.timeout or 10) if timeout is None else timeout
    return Settings(
        url,
        endpoint,
        keys.check_name("namespace", namespace),
        checks.seconds("timeout", timeout, zero=False),
        int(replicas),
        bool(fsync),
    )


def parse_timeout(source: str, text: str) -> float:
    try:
        return durations.parse(text)
    except InvalidInput as error:
        raise InvalidInput(f"{source}: {error.cause}", error.hint) from None


def parse_replicas(source: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 5):
        raise InvalidInput(f"{source} must be a whole number")
    return int(text)
