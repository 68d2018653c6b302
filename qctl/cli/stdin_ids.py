"""Reads the ids, entries or receipts that `-` stands for: bare, or in qctl's own JSON lines."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import typer

from qctl.cli import options, output
from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import lines
from qctl.input.stream import Stream

_LONGEST = 8 * checks.PAYLOAD_BYTES  # a line may carry a payload


def batches(
    queue: str, words: list[str], field: str, check: Callable[[str], str] = str
) -> Iterator[list[str]]:
    """The words, and then what stdin holds, as it comes."""
    yield [word for word in words if word != "-"]
    if "-" not in words:
        return
    with options.open_input("-") as stdin:
        for records in lines.records(Stream(stdin), _LONGEST):
            batch: list[str] = []
            for number, _, line in records:
                try:
                    batch.append(check(_value_in(queue, line, field)))
                except InvalidInput as error:
                    yield batch
                    cause = f"line {number} of stdin: {error.cause}"
                    raise InvalidInput(cause, error.hint) from None
            yield batch


def whole(queue: str, words: list[str] | None, field: str = "id") -> list[str] | None:
    """All of them. An empty stdin ends the command, since choosing none must not choose all."""
    if not words:
        return None
    found = [value for batch in batches(queue, words, field) for value in batch]
    if not found:
        output.note(f"stdin holds no {field}, so there is nothing to do")
        raise typer.Exit
    return found


def one(queue: str, id: str) -> str:
    if id != "-":
        return id
    ids = [each for batch in batches(queue, [id], "id") for each in batch]
    if len(ids) != 1:
        raise InvalidInput(f"a message has one id, and stdin holds {len(ids)}")
    return ids[0]


def _value_in(queue: str, line: bytes | InvalidInput, field: str) -> str:
    if isinstance(line, InvalidInput):
        raise line
    text = line.decode(errors="replace")
    bare = text.strip()
    if re.match(r"(QUEUE +)?STATE +ID +TRY", bare):
        raise InvalidInput("it is inspect's table", "Give inspect --json.")
    if not bare.startswith(('{"', '{ "')) and bare != "{":
        with suppress(ValueError):  # as jq prints it without -r
            return str(json.loads(bare)) if bare[:1] == '"' else text if field == "id" else bare
        return text
    try:
        record = json.loads(bare, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        raise InvalidInput("it is not one line of JSON", "With jq, pass -c.") from None
    if record.get("queue", queue) != queue:
        raise InvalidInput(f"it is about the queue {record['queue']}, not {queue}")
    if not isinstance(value := record.get(field), str):
        raise InvalidInput(f"it has no {field}", "Pipe in lines from inspect --json or claim.")
    return value
