"""Describes what programs can depend on: commands, JSON fields, exit codes and Python names."""

import dataclasses
import enum
import inspect
import re
import shlex

import qctl
import qctl.blocking
from qctl.ops.config import ThresholdKeywords
from qctl.storage.filters import MessageFilters
from tests.support.commands import every_command
from tests.support.processes import records_in
from tests.support.rig import envelope

NOWHERE = "unix:///nonexistent/qctl.sock"

# A series of commands, in which every command prints each kind of record and gives each of its
# exit codes. R stands for the receipt of a fresh claim. The lines are the keys of session.json.
SESSION = """
publish jobs x --id a
publish jobs y --id a
publish jobs '{'
publish jobs --lines -f lines
publish jobs x --delay 1h
claim jobs --lease 1m
claim jobs -o payload
claim nothing
claim wrong
renew jobs R
ack jobs R
ack jobs 1700000000000000-00000000-000
reject jobs R --reason boom
reject jobs R --retry
release jobs R
quarantine jobs --receipt R
quarantine jobs --id held
quarantine jobs --id unknown
inspect
inspect jobs --since 1h --payloads
inspect jobs --by-reason
inspect jobs --state utopia-processing
inspect jobs --id unknown
check jobs
check jobs --max-pending 1000
check nothing
doctor
reclaim jobs --dry-run
reclaim jobs
drain jobs
drain nothing --strict
retry jobs --all
retry jobs --id unknown
config jobs --max-attempts 2 --backoff 0s
pause jobs
resume jobs
export jobs
purge jobs --state delayed --yes --backup backup
import copy -f backup
utopia orphans jobs --payloads
utopia orphans jobs --requeue --id orphan-1
utopia orphans jobs --delete --all --backup orphans
utopia ack jobs stranded-1
utopia ack jobs unknown
utopia reclaim jobs --older-than 0s
utopia retry jobs --all
work jobs --until-empty -- sh -c '[ $QCTL_ID != a ]'
inspect jobs --timeout 10ms --url NOWHERE
config more --track --on-key-failure skip --max-running 9 --rate 1000/s --burst 9
publish more x --id done --key k
publish more x --id failed --key k --priority
publish more x --id late --wait 1ms
publish more --csv -f table --id-field id
work more --max-jobs 1 --then next -- cat
claim more --lease 1m
wait more done
wait more unknown
status more done
status more failed
status more unknown
inspect more --key k
edit more --id late y
edit more --id unknown y
move more --to moved --id late
move more --to moved --id failed
cancel more --id failed
wait more failed
cancel more --id unknown
log more
workers more
survey
survey --failed --payloads
survey nothing
rescue qctl more --yes
check more --foreign
export --match 'm*'
delete more --dry-run
delete more --yes
delete nothing --yes
"""


def commands():
    """Return each command's flags, marked if they take a value, and its arguments in order."""
    return {
        name: sorted(
            f"{word}{'' if param.is_flag else ' VALUE'}"
            for param in command.params
            if param.param_type_name == "option"
            for word in param.opts
        )
        + [
            f"argument {place}{'...' if param.nargs == -1 else ''}"
            for place, param in enumerate(
                (p for p in command.params if p.param_type_name == "argument"), 1
            )
        ]
        for name, command in every_command().items()
    }


# The API imports these types only for type checkers, so its annotations cannot be evaluated.
_KEYWORD_GROUPS = {group.__name__: group for group in (MessageFilters, ThresholdKeywords)}


def expanded_parameters(function):
    """Return a function's parameters, with `**name: Unpack[...]` replaced by its keywords."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if unpacked := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation)):
            keywords = _KEYWORD_GROUPS[unpacked[1]].__annotations__
            parameters += [inspect.Parameter(name, parameter.KEYWORD_ONLY) for name in keywords]
        else:
            parameters.append(parameter)
    return parameters


def _parameters(function):
    """List the parameter names. Positional ones are numbered, as callers rely on the order."""
    return [
        each.name if each.kind is each.KEYWORD_ONLY else f"{position}: {each.name}"
        for position, each in enumerate(expanded_parameters(function))
    ]


def _exported():
    found = {name: getattr(qctl, name) for name in qctl.__all__}
    for part in ("aio", "testing"):
        module = getattr(qctl, part)
        found |= {f"{part}.{name}": getattr(module, name) for name in module.__all__}
    return found | {"Queue.utopia()": qctl.blocking.Utopia}


def names():
    """Describe each exported name by its parameters, its members or its base classes."""
    found = {}
    for name, value in _exported().items():
        if inspect.isfunction(value):
            found[name] = _parameters(value)
        elif not inspect.isclass(value):
            found[name] = []
        elif issubclass(value, enum.Enum):
            found[name] = [f"{member.name} = {member.value}" for member in value]
        elif issubclass(value, Exception):
            found[name] = [base.__name__ for base in value.__mro__]
        else:
            members = {n: m for n, m in inspect.getmembers(value) if not n.startswith("_")}
            found[name] = [*members, *(n for n in ("__enter__", "__exit__") if hasattr(value, n))]
            if dataclasses.is_dataclass(value) or name in ("Job", "Worker"):
                members["__init__"] = value.__init__
            found |= {f"{name}.{n}": _parameters(m) for n, m in members.items() if callable(m)}
    return found


def _fields(record, prefix=""):
    for name, value in record.items():
        yield prefix + name
        if isinstance(value, dict) and name != "payload":
            yield from _fields(value, f"{name}.")


def session(rig, folder):
    """Run SESSION, and return each line's exit code and JSON fields. Needs a private server."""
    rig.external_pushes = None
    rig.claimed(["held"])
    rig.expired(["expired"])
    rig.fill(range(10))
    rig.redis.set(f"{rig.namespace}.queue.wrong", "a string")
    for part, pids in (("processing", ["stranded-1", "stranded-2"]), ("failed", ["failed-1"])):
        rig.redis.lpush(f"{rig.namespace}.{part}.jobs", *pids)
    for pid in ("stranded-1", "stranded-2", "failed-1", "orphan-1", "orphan-2"):
        rig.redis.set(f"{rig.namespace}.jobs.jobs.{pid}", envelope(pid))
    (folder / "lines").write_text("{}\n")
    (folder / "table").write_text("id,to\n1,ada\n")

    def fill_placeholder(text):
        if text == "R":
            return rig.queue.claim(lease=60)[0].receipt
        return NOWHERE if text == "NOWHERE" else text

    found = {}
    for line in SESSION.strip().splitlines():
        if line.startswith("work jobs"):
            rig.queue.release(*(held.receipt for held in rig.queue.messages("claimed")))
        result = rig.qctl(
            "--json", *map(fill_placeholder, shlex.split(line)), cwd=folder, code=None
        )
        fields = {
            f"{record.get('event') or record.get('type') or ''} {field}".strip()
            for record in records_in(result.out + result.err)
            for field in _fields(record)
        }
        found[line] = [f"exit {result.code}", *sorted(fields)]
    return found
