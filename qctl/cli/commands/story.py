"""log, status, wait"""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Annotated

import typer

from qctl.blocking import Queue
from qctl.cli import error_handling, global_options, options, output, selection, time_options
from qctl.cli.options import duration, flag
from qctl.cli.render import status as render
from qctl.cli.render.progress import Bar
from qctl.errors import NoResult, NotDone, NotFound, TimedOut, keeping

Id = Annotated[str, typer.Argument(metavar="ID", help="The message's id.")]


def log(
    queue: options.OptionalQueue = None,
    more: options.MoreValues = None,
    match: options.Match = None,
    ids: options.Ids = None,
    since: options.Since = None,
    follow: Annotated[bool, flag("--follow", "Go on printing, until stopped.")] = False,
) -> None:
    """Print what has happened, apart from plain success: retries, failures, operators' commands.

    Example: qctl log mail --since 1h
    """
    selection.at_most_one(queue is not None, match)
    options.extend(ids, more)
    client, codes, count = global_options.client(), list[int](), 0
    events = client.log(
        *([] if queue is None else [queue]),
        match=match,
        ids=selection.ids(queue, ids),
        since=time_options.past("--since", since),
        follow=follow,
        on_problem=selection.reporter(codes),
    )
    if follow:  # a server that is not there ends it, but a queue may yet come
        _expect(queue, match, only_note=True)
    with suppress(*[KeyboardInterrupt] * follow):
        for event in events:
            if event.event == "trimmed":
                start = f"{event.time:%F %T} UTC"
                output.note(f"the journal of {event.queue} was trimmed: it is whole from {start}")
            else:
                output.result(asdict(event), render.event_line(event))
                count += 1
        if not (count or codes):
            _expect(queue, match, only_note=False)
            if not output.as_json:
                output.note("no events. Plain publishes, claims and acks leave none")
        error_handling.finish(codes)


def _expect(queue: str | None, match: str | None, only_note: bool) -> None:
    try:
        if match is None:
            global_options.client().expect(queue)
        else:
            selection.Chosen(None, match).each(lambda queue: None)
    except NotFound as error:
        if not only_note and (queue or match):
            raise
        output.note(str(error))


def status(queue: options.Queue, id: Id) -> None:
    """Tell one message's story: where it is or how it ended, and what happened to it.

    Example: qctl status mail welcome-42
    """
    source = global_options.queue(queue)
    try:
        with Bar("searching") as bar:
            story = source.status(id, on_progress=bar.update)
    except NotFound:
        global_options.client().expect(queue)
        raise
    if output.as_json:
        output.write(output.json_line(render.record_of(story, source.now())))
        return
    for line in render.lines(story, source.now()):
        output.line(line)
    if story.result and not story.result_error:
        output.note(f"for the result: {global_options.command('wait', queue, id=id)}")
    elif story.moved_to:
        output.note(f"for the rest: {global_options.command('status', story.moved_to, id=id)}")


def wait(
    queue: options.Queue,
    id: Id,
    seconds: Annotated[
        float | None, duration("Give up after this long. Default: never.", "--for")
    ] = None,
) -> None:
    """Wait for a message's end. If the message is tracked, print its result.

    Exits 0 if it is done, 3 if it is unknown, 9 if it failed or was removed, 10 if the time ran
    out, and 11 if it is done but its result was not kept whole.

    Example: qctl wait reports may --for 10m > may.csv
    """
    if seconds is None and "timeout" in global_options.given:
        output.note("--timeout is for each step with Redis. To limit the wait, give --for")
    await_end(global_options.queue(queue), id, seconds)


def await_end(
    queue: Queue, id: str, seconds: float | None, needs_result: bool = False, **more: object
) -> None:
    try:
        story = queue.wait(id, timeout=seconds)
        if needs_result and not story.tracked:
            why = "no result was kept, since the first publish of this id was not tracked"
            with keeping(replace(story, result_error=why)):
                raise NoResult(f"{id} is done, but {why}")
    except (NoResult, NotDone, NotFound, TimedOut) as error:
        if output.as_json and (error.partial or isinstance(error, TimedOut)):
            unended = {"queue": queue.name, "id": id, "state": None}
            record = render.end_record(error.partial) if error.partial else unended
            output.write(output.json_line(more | record))
        if isinstance(error, NotFound) and not error.partial:
            global_options.client().expect(queue.name)
        if isinstance(error, TimedOut):
            error.hint += f" For where it is: {global_options.command('status', queue.name, id=id)}"
        raise
    if output.as_json:
        output.write(output.json_line(more | render.end_record(story)))
    else:
        output.write(story.result or b"")
        if not story.tracked:
            output.note(f"{id} is done. It was not tracked, so it has no result")
