"""The server's own account, once the queues have been worked off."""

from tests.chaos.terms import BULK, KEYED, NEXT, QUEUES, SPARE
from tests.support.processes import ROOT

WRITING = {
    ".".join(path.relative_to(ROOT / "lua").with_suffix("").parts)
    for pattern in ("*.lua", "outbox/*.lua", "inspect/outcome.lua")
    for path in (ROOT / "lua").glob(pattern)
} - {
    "outbox.resolve_missing",
    "outbox.add_routes",
    "migrate",
}  # the campaign has no lost key and no old format
OF_LOST_KEYS = {"inconsistent", "lost-meta", "missing", "stranded-keys"}


def unfinished(summary):
    parked = summary.failed + summary.quarantined
    return summary.pending + summary.delayed + summary.claimed + summary.moving + parked


def counters_agree(history, summaries):
    def count(name, *queues):
        return sum(summaries[queue].counters.get(name) or 0 for queue in queues)

    for name, summary in summaries.items():
        came = sum(count(each, name) for each in ("published", "imported", "arrived"))
        went = sum(count(each, name) for each in ("acked", "purged", "cancelled", "moved"))
        if unfinished(summary):
            yield "left behind", summary
        elif came != went:
            yield "counters disagree", f"{name}: {came} came, and {went} went"
    for name in (BULK, KEYED):
        track = history.tracks[name]
        if not len(track.accepted) <= count("published", name) <= len(track.sent):
            yield "counters disagree", f"{name}: {len(track.accepted)} were accepted"
    for what, left, arrived in (
        ("hand-on", count("acked", KEYED, SPARE), count("published", NEXT)),
        ("move", count("moved", KEYED), count("arrived", SPARE)),
        ("backup", count("purged", BULK), count("imported", BULK)),
    ):
        if left != arrived or (what == "move" and count("acked", SPARE) > left):
            yield f"a {what} did not arrive once", f"{left} left, and {arrived} arrived"


def false_losses(client):
    """The faults lose no Redis key, so no finding may say that they have."""
    return [f for view in client.inspect(*QUEUES) for f in view.findings if f.topic in OF_LOST_KEYS]


def never_run(counts, has_replicas):
    """Only a wait for durability runs the barrier."""
    return sorted(WRITING - counts.keys() - (set() if has_replicas else {"barrier"}))
