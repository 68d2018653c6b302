"""Sets up a queue that has one message in each state."""

STATES = ["pending", "delayed", "claimed", "failed", "quarantined"]


def one_in_each_state(rig):
    rig.failed(["failed"])
    rig.queue.quarantine(*rig.claimed(["quarantined"]))
    rig.claimed(["claimed"])
    rig.fill(["delayed"], delay=3600)
    rig.fill(["first", "pending", "last"])
