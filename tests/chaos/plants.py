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


ANY_FAULT = "script flush"  # a harmless fault, for the bugs that need no particular one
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
        ANY_FAULT,
        "lib.consume.reject_release",
        "delayed.add(claim, clock.ms + backoff",
        "type(claim, clock.ms + backoff",
    ),
    "lossy-release": Plant(
        "lost",
        ANY_FAULT,
        "lib.consume.reject_release",
        "pending.push({ claim }, to_front)",
        "",
    ),
    "no-id-record": Plant(
        "enqueued twice",
        ANY_FAULT,
        "lib.produce.publish",
        'fingerprint ~= "" and record_text then',
        "false then",
    ),
    "early-reclaim": Plant(
        "unexplained repeat",
        ANY_FAULT,
        "lib.consume.claim_messages",
        'lease ~= "0" and clock.ms + lease or 0',
        "clock.ms + (clock.ms % 4 == 0 and 1 or lease)",
    ),
    "no-delay": Plant(
        "ran before its time",
        ANY_FAULT,
        "lib.produce.publish",
        "if options.due > clock.ms",
        "if false",
    ),
    "acked-crash": Plant(
        "acked without success",
        ANY_FAULT,
        "qctl.worker.runners.command",
        "(exit_code == 0 or pipes",
        "(exit_code <= 0 or pipes",
    ),
    "acked-timeout": Plant(
        "acked without success",
        ANY_FAULT,
        "qctl.worker.runners.handler_outcome",
        "if job._seen_cancellation:",
        "if 0:",
    ),
    "no-clean-up": Plant(
        "a process outlived its job",
        ANY_FAULT,
        "qctl.worker.runners.command",
        "processes.clean_up()",
        "pass",
    ),
    "no-successors": Plant(
        "out of order",
        ANY_FAULT,
        "lib.ordering.ordering",
        "return is_successor and",
        "return nil and",
    ),
    "no-max-running": Plant(
        "over max-running", ANY_FAULT, "lib.settings.limits", "max_running > 0", "false"
    ),
    "no-rate": Plant(
        "over the rate", ANY_FAULT, "lib.settings.limits", "if rate > 0 and", "if false and"
    ),
    "lossy-hand-on": Plant(
        "a hand-on did not arrive once",
        ANY_FAULT,
        "lib.transfer.ack_and_hand_on",
        "in ipairs(transfers) do",
        "in ipairs(transfer_options:sub(17, 20) % 9 > 0 and transfers or {}) do",
    ),
    "wrong-hand-on": Plant(
        "handed on without its ack",
        ANY_FAULT,
        "qctl.worker.job",
        "hand_on.encode_output(output)",
        "hand_on.encode_output(self.payload)",
    ),
    "double-move": Plant(
        "a move did not arrive once",
        ANY_FAULT,
        "outbox.receive",
        "moved + receive_moved(transfer)",
        "moved + receive_moved(transfer) + receive_moved(transfer)",
    ),
    "wrong-outcome": Plant(
        "wait or status was wrong",
        ANY_FAULT,
        "lib.history.outcomes",
        'acked = "done"',
        'acked = "cancelled"',
    ),
    "no-cancel": Plant(
        "ran after its cancel",
        ANY_FAULT,
        "remove",
        "locations.remove(part, removed)",
        'if event == "cancelled" then return { results, 0, 0 } end locations.remove(part, removed)',
    ),
    "short-export": Plant(
        "not once in an export",
        ANY_FAULT,
        "qctl.ops.export",
        "filter(is_intact, page)",
        "page[:-1]",
    ),
    "no-edit": Plant(
        "a script never ran", ANY_FAULT, "qctl.ops.edit", "if encoded is None:", "if True:"
    ),
    "stale-index": Plant(
        "the index disagrees",
        "kill",
        "reclaim",
        '= "claimed", receipts[i], envelope_text',
        '= "claimed", "another receipt", envelope_text',
    ),
    "partial-migration": Plant(
        "the index disagrees",
        "upgrade",
        "lib.index.migration",
        'if part ~= "claimed" then',
        "if false then",
    ),
    "lossy-replace": Plant(
        "the latest payload never ran",
        ANY_FAULT,
        "lib.states.claims",
        'string.format("+%.0f,%d,", due, to_front and 1 or 0) .. header',
        "header",
    ),
    "any-answer": Plant(
        "acked without success",
        ANY_FAULT,
        "qctl.worker.children.answers",
        'if status == "ok":',
        'if status != "snooze":',
    ),
    "lost-tick": Plant(
        "a tick never ran",
        ANY_FAULT,
        "fire",
        "= plan.following_tick",
        "= plan.following_tick + 1",
    ),
    "double-tick": Plant(
        "a tick ran twice",
        ANY_FAULT,
        "fire",
        "published = #plan.ids - #taken_ids",
        'redis.call("HDEL", queue.redis_keys.ids, plan.ids[1]) '
        "tick_messages.publish(schedule, members, plan.ids, name_json)",
    ),
    "early-completion": Plant(
        "a batch completed early",
        ANY_FAULT,
        "lib.batches.batches",
        "count_unended(batch) <= 0",
        "count_unended(batch) <= 1",
    ),
    "double-completion": Plant(
        "a batch completed twice",
        ANY_FAULT,
        "lib.batches.batches",
        '{ batch.completion_id, "batch", members }',
        '{ batch.completion_id, "", members, batch.completion_id, "", members }',
    ),
    "blind-to-full-server": Plant(
        "OK with a stopped server",
        "full server",
        "qctl.health.server_rules",
        "if finding.is_problem or server.audit",
        "if server.audit",
    ),
    "blind-to-backlog": Plant(
        "OK with a stopped worker",
        "stopped worker",
        "qctl.health.verdict",
        "yield from _backlog(snapshot, thresholds)",
        "pass",
    ),
    "false-alarm": Plant(
        "not OK after recovery",
        ANY_FAULT,
        "qctl.health.read_queue",
        'came_in - counter_sum("acked") - removed',
        "came_in - removed",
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
