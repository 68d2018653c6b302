"""Reads and sets a queue's policy."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import durations, rates, thresholds
from qctl.models import Duration
from qctl.storage.policy import Policy, parse_policy, read_policy
from qctl.storage.process_names import operator

_Change = tuple[str, Mapping[str, int | str]]  # its words in the journal, and its fields of meta


@dataclass(frozen=True, kw_only=True)
class Changes:
    """None leaves a setting as it is."""

    max_attempts: int | None = None
    backoff: tuple[Duration, Duration] | None = None
    id_retention: Duration | None = None
    track: bool | None = None
    outcome_retention: Duration | None = None
    on_key_failure: Literal["block", "skip"] | None = None
    max_running: int | Literal["off"] | None = None
    rate: str | None = None
    burst: int | None = None
    thresholds: Mapping[str, object] = field(default_factory=dict)  # by parameter

    def __iter__(self) -> Iterator[_Change]:
        yield from self._of_retries()
        yield from self._of_retention()
        yield from self._of_limits()
        yield from self._of_thresholds()

    def _of_thresholds(self) -> Iterator[_Change]:
        for name, given in self.thresholds.items():
            is_removed = isinstance(given, str) and given.strip().lower() == thresholds.DEFAULT
            stored = "" if is_removed else thresholds.text_of(name, thresholds.parse(name, given))
            said = f"{name.replace('_', '-')} {stored or thresholds.DEFAULT}"
            yield said, {thresholds.stored_field(name): stored}

    def _of_retries(self) -> Iterator[_Change]:
        if (attempts := self.max_attempts) is not None:
            checks.whole("max-attempts", attempts, 10**9)
            yield f"max-attempts {attempts}", {"max_attempts": attempts}
        if self.backoff is not None:
            if not isinstance(self.backoff, tuple | list) or len(self.backoff) != 2:
                raise InvalidInput("the backoff must be a pair: the least and the most seconds")
            least, most = (checks.milliseconds("backoff", seconds) for seconds in self.backoff)
            if least > most:
                raise InvalidInput("the backoff's first duration is longer than its second")
            yield _duration("backoff_min", least)
            yield _duration("backoff_max", most)
        if (choice := self.on_key_failure) is not None:
            if choice not in ("block", "skip"):
                raise InvalidInput("on-key-failure is block or skip")
            yield f"on-key-failure {choice}", {"skip_key_failures": int(choice == "skip")}

    def _of_retention(self) -> Iterator[_Change]:
        checks.flags(track=self.track)
        if self.id_retention == math.inf:
            yield "id-retention forever", {"id_retention": 0}
        elif self.id_retention is not None:
            kept = checks.milliseconds("id-retention", self.id_retention, zero=False)
            yield _duration("id_retention", kept)
        if self.track is not None:
            yield f"track {'on' if self.track else 'off'}", {"track": int(self.track)}
        if self.outcome_retention is not None:
            kept = checks.milliseconds("outcome-retention", self.outcome_retention, zero=False)
            yield _duration("outcome_retention", kept)

    def _of_limits(self) -> Iterator[_Change]:
        if (most := self.max_running) is not None:
            if most == 0:
                hint = "To stop all claims, use pause. To remove the limit, give off."
                raise InvalidInput("max-running must be above 0", hint)
            count = 0 if most == "off" else checks.whole("max-running", most, 10**9)
            yield f"max-running {most}", {"max_running": count}
        burst = 1 if self.burst is None else checks.whole("burst", self.burst, rates.MOST)
        if self.rate == "off":
            yield "rate off", {"rate": 0, "rate_period": 0, "burst": 0}
        elif self.rate is not None:
            count, period = rates.parse(self.rate)
            yield f"rate {rates.exact(count, period)}", {"rate": count, "rate_period": period}
        if self.rate != "off" and (self.rate, self.burst) != (None, None):
            yield f"burst {burst}", {"burst": burst}


def _duration(name: str, milliseconds: int) -> _Change:
    return f"{name.replace('_', '-')} {durations.exact(milliseconds / 1000)}", {name: milliseconds}


async def config(store: Store, changes: Changes) -> Policy:
    if not (found := list(changes)):
        return await read_policy(store)
    if (
        changes.burst is not None
        and (changes.rate or (await read_policy(store)).rate or "off") == "off"
    ):
        raise InvalidInput("a burst needs a rate", "As in --rate 5/s --burst 10.")
    said = ", ".join(words for words, _ in found)
    flat = [each for _, fields in found for pair in fields.items() for each in pair]
    policy = parse_policy(await store.write("config", operator(), "configured", said, *flat))
    while changes.on_key_failure == "skip" and await store.write("free_keys", "due"):
        pass
    return policy
