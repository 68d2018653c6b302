"""Deliberate bugs to plant in the actors' copy of qctl, to show that the rules catch them."""

import sys
from importlib.machinery import PathFinder, SourceFileLoader
from types import SimpleNamespace
from typing import NamedTuple

from qctl.connection import scripts


class Plant(NamedTuple):
    """A bug, made by replacing `text` with `replacement` in a module of `qctl/` or `lua/`."""

    rule: str  # the violation that the campaign must report
    fault: str  # the kind of fault that triggers the bug
    module: str
    text: str
    replacement: str


_ANY_FAULT = "script flush"  # a harmless fault, for the bugs that need no particular one
PLANTS = {
    "no-fence": Plant(
        "stale receipt honoured",
        "freeze",
        "lib.consume.settle",
        'is_repeat and "already" or missing_claim_status(receipt)',
        'is_repeat and "already" or "acked"',
    ),
    "replay": Plant(
        "request silently repeated",
        "dropped reply",
        "qctl.connection.transport",
        "if not call.writes:",
        "if True:",
    ),
    "lossy-reclaim": Plant("lost", "kill", "reclaim", "pending.push(to_push)", ""),
    "lossy-retry": Plant(
        "lost",
        _ANY_FAULT,
        "lib.consume.reject_release",
        "delayed.add(claim, clock.ms + backoff",
        "type(claim, clock.ms + backoff",
    ),
    "lossy-release": Plant(
        "lost",
        _ANY_FAULT,
        "lib.consume.reject_release",
        "pending.push({ claim }, to_front)",
        "",
    ),
    "no-id-record": Plant(
        "enqueued twice",
        _ANY_FAULT,
        "lib.produce.publish",
        'fingerprint ~= "" and record_text then',
        "false then",
    ),
    "early-reclaim": Plant(
        "unexplained repeat",
        _ANY_FAULT,
        "lib.consume.claim_messages",
        'lease ~= "0" and clock.ms + lease or 0',
        "clock.ms + (clock.ms % 4 == 0 and 1 or lease)",
    ),
    "no-delay": Plant(
        "ran before its time",
        _ANY_FAULT,
        "lib.produce.publish",
        "if options.due > clock.ms",
        "if false",
    ),
    "acked-crash": Plant(
        "acked without success",
        _ANY_FAULT,
        "qctl.worker.runners.command",
        "(exit_code == 0 or pipes",
        "(exit_code <= 0 or pipes",
    ),
    "acked-timeout": Plant(
        "acked without success",
        _ANY_FAULT,
        "qctl.worker.runners.handler_outcome",
        "if job._seen_cancellation:",
        "if 0:",
    ),
    "no-clean-up": Plant(
        "a process outlived its job",
        _ANY_FAULT,
        "qctl.worker.runners.command",
        "processes.clean_up()",
        "pass",
    ),
    "no-successors": Plant(
        "out of order",
        _ANY_FAULT,
        "lib.ordering.ordering",
        "return is_successor and",
        "return nil and",
    ),
    "no-max-running": Plant(
        "over max-running", _ANY_FAULT, "lib.settings.limits", "max_running > 0", "false"
    ),
    "no-rate": Plant(
        "over the rate", _ANY_FAULT, "lib.settings.limits", "if rate > 0 and", "if false and"
    ),
    "lossy-hand-on": Plant(
        "a hand-on did not arrive once",
        _ANY_FAULT,
        "lib.transfer.ack_and_hand_on",
        "in ipairs(transfers) do",
        "in ipairs(transfer_options:sub(17, 20) % 9 > 0 and transfers or {}) do",
    ),
    "wrong-hand-on": Plant(
        "handed on without its ack",
        _ANY_FAULT,
        "qctl.worker.job",
        "hand_on.encode_output(output)",
        "hand_on.encode_output(self.payload)",
    ),
    "double-move": Plant(
        "a move did not arrive once",
        _ANY_FAULT,
        "outbox.receive",
        "moved + receive_moved(transfer)",
        "moved + receive_moved(transfer) + receive_moved(transfer)",
    ),
    "wrong-outcome": Plant(
        "wait or status was wrong",
        _ANY_FAULT,
        "lib.history.outcomes",
        'acked = "done"',
        'acked = "cancelled"',
    ),
    "no-cancel": Plant(
        "ran after its cancel",
        _ANY_FAULT,
        "remove",
        "locations.remove(part, removed)",
        'if event == "cancelled" then return { results, 0, 0 } end locations.remove(part, removed)',
    ),
    "short-export": Plant(
        "not once in an export",
        _ANY_FAULT,
        "qctl.ops.export",
        "filter(is_intact, page)",
        "page[:-1]",
    ),
    "no-edit": Plant(
        "a script never ran", _ANY_FAULT, "qctl.ops.edit", "if encoded is None:", "if True:"
    ),
}


class _Loader(SourceFileLoader):
    """Compiles a module with the bug planted, and bypasses the bytecode cache."""

    def get_code(self, name):
        return compile(self.edit(self.get_source(name)), self.path, "exec")


def apply(name):
    """Plant the named bug in this process. Call this before the bug's module is imported."""
    _, _, module, text, replacement = PLANTS[name]

    def edit(source):
        assert text in source, name
        return source.replace(text, replacement)

    def find_spec(each, path, target=None):
        if each != module:
            return None
        if spec := PathFinder.find_spec(each, path):
            spec.loader = _Loader(each, spec.origin)
            spec.loader.edit = edit
        return spec

    sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))
    read = scripts.read
    scripts.read = lambda each: edit(read(each)) if each == module else read(each)
