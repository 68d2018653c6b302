"""Reads ids, entries or receipts from stdin, where the user gave `-` in their place.

Each line is either a bare value, or a JSON line that qctl has printed. `field` names the value to
take from a JSON line: "id", "entry" or "receipt".
"""

import json
import re
from collections.abc import Callable, Iterator

import typer

from qctl.cli import input_files, output
from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import lines
from qctl.input.stream import InputStream

_MAX_LINE_BYTES = 8 * checks.MAX_PAYLOAD_BYTES  # a JSON line may include an escaped payload


def read_chunks(
    queue_name: str, words: list[str], field: str, validate: Callable[[str], str] = str
) -> Iterator[list[str]]:
    """Yield the values in `words`, and then the values on stdin as they arrive.

    At an invalid line, the values before that line are yielded before the error is raised.
    """
    yield [word for word in words if word != "-"]
    if "-" not in words:
        return
    with input_files.open_input("-") as stdin:
        for records in lines.read_records(InputStream(stdin), _MAX_LINE_BYTES):
            chunk: list[str] = []
            for line_number, _, line in records:
                try:
                    chunk.append(validate(_parse_line(queue_name, line, field)))
                except InvalidInput as error:
                    yield chunk
                    cause = f"line {line_number} of stdin: {error.cause}"
                    raise InvalidInput(cause, error.hint) from None
            yield chunk


def read_all(
    queue_name: str | None, words: list[str] | None, field: str = "id"
) -> list[str] | None:
    """Return `words` with `-` replaced by the values on stdin, or None if there are no words.

    If that leaves no value, the command ends here: an empty selection must not select everything.
    """
    if not words:
        return None
    if queue_name is None and "-" in words:
        raise InvalidInput("- reads the messages of one queue, so give that queue's name")
    values = [value for chunk in read_chunks(queue_name or "", words, field) for value in chunk]
    if not values:
        output.note(f"stdin contains no {field}, so there is nothing to do")
        raise typer.Exit
    return values


def read_distinct_ids(queue_name: str, words: list[str] | None) -> list[str]:
    """Like `read_all`, but without repeated ids."""
    return list(dict.fromkeys(read_all(queue_name, words) or []))


def read_one_id(queue_name: str, word: str) -> str:
    """Return `word`, or the only id on stdin if `word` is `-`."""
    if word != "-":
        return word
    ids = [id for chunk in read_chunks(queue_name, [word], "id") for id in chunk]
    if len(ids) != 1:
        raise InvalidInput(f"--id needs exactly one id here, and stdin contains {len(ids)}")
    return ids[0]


def _parse_line(queue_name: str, line: bytes | InvalidInput, field: str) -> str:
    if isinstance(line, InvalidInput):
        raise line
    text = line.decode(errors="replace")
    stripped = text.strip()
    if re.match(r"(QUEUE +)?STATE +ID +ATTEMPT", stripped):
        raise InvalidInput("it is the header of inspect's table", "Pipe in inspect --json instead.")
    if stripped.startswith(('{"', '{ "')) or stripped == "{":
        return _parse_json_line(queue_name, stripped, field)
    if stripped.startswith('"'):  # a JSON string, as jq prints it without -r
        try:
            return str(json.loads(stripped))
        except ValueError:
            return text
    return text if field == "id" else stripped  # spaces can be part of an id


def _parse_json_line(queue_name: str, text: str, field: str) -> str:
    try:
        record = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        raise InvalidInput("it is not one line of JSON", "With jq, pass -c.") from None
    if record.get("queue", queue_name) != queue_name:
        raise InvalidInput(f"it is about the queue {record['queue']}, not {queue_name}")
    value = record.get(field)
    if not isinstance(value, str):
        raise InvalidInput(f"it has no {field}", "Pipe in lines from inspect --json or claim.")
    return value
