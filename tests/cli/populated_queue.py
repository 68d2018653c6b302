"""Fills a queue for the tests of export, import and purge."""


def populate(rig):
    """Put at least one message in every state, and leave the id of one acked message."""
    rig.queue.config(max_attempts=4, id_retention=86400)
    rig.queue.ack(*rig.claimed(["done"]))
    rig.failed(["failed"], "why\nnot")
    rig.push(b"\xffjunk")
    rig.claimed(["claimed"])
    rig.fill(["delayed"], delay=3600, priority=True)
    rig.fill(["p1", "p2"])
    rig.queue.publish(b"\xff\n", id="binary")
