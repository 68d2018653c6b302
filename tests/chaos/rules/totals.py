"""Rules about the counters and findings that Redis has at the end, when the queues are empty."""

from tests.chaos.workload import BULK, KEYED, NEXT, QUEUES, SPARE
from tests.support.processes import ROOT

# The scripts that must run in every campaign. Two exceptions run only after a lost Redis key. The
# third runs only if a publish needs the index before the sweeps have completed the migration.
WRITING_SCRIPTS = {
    ".".join(path.relative_to(ROOT / "lua").with_suffix("").parts)
    for pattern in ("*.lua", "outbox/*.lua", "inspect/outcome.lua")
    for path in (ROOT / "lua").glob(pattern)
} - {"outbox.resolve_missing", "outbox.add_routes", "migrate"}
# The topics of the findings that report a lost Redis key.
OF_LOST_KEYS = {
    *("inconsistent", "lost-meta", "missing", "stranded-keys"),
    *("lost-schedules", "lost-batches"),
}


def count_unfinished(summary):
    dead_letters = summary.failed + summary.quarantined
    return summary.pending + summary.delayed + summary.claimed + summary.moving + dead_letters


def counters_agree(history, summaries):
    def count(name, *queues):
        return sum(summaries[queue].counters.get(name) or 0 for queue in queues)

    for name, summary in summaries.items():
        added = sum(count(each, name) for each in ("published", "imported", "arrived"))
        removed = sum(count(each, name) for each in ("acked", "purged", "cancelled", "moved"))
        if count_unfinished(summary):
            yield "unfinished messages", summary
        elif added != removed:
            yield "counters disagree", f"{name}: {added} added, and {removed} removed"
    for name in (BULK, KEYED):
        queue_history = history.queues[name]
        if not len(queue_history.accepted) <= count("published", name) <= len(queue_history.sent):
            yield "counters disagree", f"{name}: {len(queue_history.accepted)} were accepted"
    for what, left, arrived in (
        ("hand-on", count("acked", KEYED, SPARE), count("published", NEXT)),
        ("move", count("moved", KEYED), count("arrived", SPARE)),
        ("backup", count("purged", BULK), count("imported", BULK)),
    ):
        if left != arrived or (what == "move" and count("acked", SPARE) > left):
            yield f"a {what} did not arrive once", f"{left} left, and {arrived} arrived"


def final_problems(client):
    """Return what `check` finds wrong with the emptied queues, which should be nothing.

    The queues keep their ids for ever on purpose, so that any repeated publish is recognized.
    """
    return client.check(*QUEUES, max_ids="off").problems


def scripts_never_run(counts, has_replicas):
    """Return the writing scripts that never ran. `barrier` runs only in a wait for replicas."""
    return sorted(WRITING_SCRIPTS - counts.keys() - (set() if has_replicas else {"barrier"}))
