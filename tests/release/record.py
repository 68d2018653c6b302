"""Writes the fixtures of a release. Run `python -m tests.release.record FOLDER` at that release."""

import json
import os
import socket
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from unittest import mock

from qctl import Worker
from qctl.storage import outbox
from qctl.testing.sandbox import Sandbox
from tests.release import interface, stored
from tests.support.rig import Rig, envelope

FIFTY_YEARS = timedelta(days=50 * 365)


def populate(rig):
    """Create messages in every state and encoding, and one message that is already acked."""
    queue = rig.queue
    queue.config(max_attempts=5, backoff=(FIFTY_YEARS, FIFTY_YEARS))
    queue.ack(*rig.claimed(["done"]))
    rig.failed(["failed"], "exit 1: Grüße")
    queue.quarantine(*rig.claimed(["quarantined"]), reason="set aside")
    queue.reject(*rig.claimed(["retrying"]), retry=True)
    rig.push(b"\xff not an envelope")
    rig.claimed(["leased"], lease=FIFTY_YEARS, owner="web-1:7")
    rig.claimed(["unleased"], lease=None, owner="web-2:7")
    rig.expired(["reclaimed"], owner="web-3:7")
    queue.reclaim()
    queue.publish({"n": "expired"}, id="expired", priority=True)
    rig.expire(*queue.claim(lease=60, owner="web-3:7"))
    queue.publish('{"big": 12345678901234567890.10}\n', id="json")
    queue.publish("Grüße\n", id="text")
    queue.publish(b"\xff\x00", id="binary")
    queue.publish("first", id="priority", priority=True)
    queue.publish("later", id="delayed", delay=FIFTY_YEARS)
    queue.publish("later, first", id="delayed-front", delay=FIFTY_YEARS, priority=True)
    rig.push(envelope("php"))
    queue.pause()


def populate_features(rig):
    """Add each tracked outcome, ordering keys in each state, limits and undelivered batches."""
    queue = rig.queue
    queue.config(track=True, outcome_retention=FIFTY_YEARS, max_running=50, rate="900/s", burst=900)
    queue.publish("x", id="handed-on", key="ada")
    Worker(queue, lambda job: "Grüße", then="next", max_jobs=1).run()
    queue.ack(*rig.claimed(["result"]), result=b"\xff whole")
    queue.ack(*rig.claimed(["truncated"]), result=b"start" + b"." * 65536)
    rig.claimed(["cancelled"], lease=FIFTY_YEARS, owner="web-4:7")
    rig.fill(["purged", "moved", "edited"])
    queue.cancel("cancelled", reason="not wanted")
    queue.purge("pending", ids=["purged"])
    queue.move("next", ids=["moved"])
    queue.edit("edited", "new text")
    queue.ack(*queue.claim(lease=60))

    rig.fill(["blocked-1", "blocked-2"], key="blocked")
    queue.reject(*queue.claim(lease=60), reason="it blocks its key")
    rig.fill(["running-1", "running-2", "running-3"], key="running")
    queue.claim(lease=FIFTY_YEARS, owner="web-5:7")
    queue.quarantine(id="running-3", reason="set aside before its turn")
    rig.fill(["held-1", "held-2"], key="held")
    queue.claim(lease=FIFTY_YEARS, owner="web-6:7")
    queue.cancel("held-1")
    rig.fill(["later-1"], key="later", delay=FIFTY_YEARS)
    rig.fill(["later-2"], key="later", priority=True)

    rig.fill(["handing-on", "moving"])
    with mock.patch.object(outbox, "forward", mock.AsyncMock(return_value=outbox.Forwarded())):
        queue.ack(*queue.claim(lease=60), then="next", payload={"in": "transit"})
        queue.move("next", ids=["moving"])
    rig.fill(["ready-1", "ready-2"], key="ready")


def write_files(rig, folder, scratch, prefix=""):
    """Write the queue's listing, export and backup. Taking the backup empties the queue."""
    listing = rig.run("inspect", "--since", "2000-01-01", "--payloads").stdout
    (folder / f"{prefix}listing.jsonl").write_bytes(listing)
    (folder / f"{prefix}export.jsonl").write_bytes(rig.run("export").stdout)
    backup = Path(scratch, f"{prefix}whole")
    rig.run("purge", "--state", "all", "--yes", "--backup", backup)
    (folder / f"{prefix}backup.jsonl").write_bytes(backup.read_bytes())


def write(path, sections):
    """Write a JSON object with one entry on each line, so that diffs are easy to read."""
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sections.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(folder):
    folder.mkdir(exist_ok=True)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    socket.gethostname = lambda: "host"  # owners and operators are named after it
    write(folder / "commands.json", interface.commands())
    write(folder / "names.json", interface.names())
    with Sandbox() as box, tempfile.TemporaryDirectory() as scratch:
        with Rig(box.server().url) as rig:
            write(folder / "session.json", interface.session(rig, Path(scratch)))
        with Rig(box.server().url, namespace="qctl") as rig:
            populate(rig)
            write(folder / "keys.json", stored.dump(rig.redis))
            write_files(rig, folder, scratch)
        with Rig(box.server().url, namespace="qctl") as rig:
            rig.external_pushes = None
            populate_features(rig)
            write(folder / "features-keys.json", stored.dump(rig.redis))
            (folder / "features-journal.jsonl").write_bytes(rig.run("log").stdout)
            several = rig.qctl("export", "--match", "*").stdout
            (folder / "features-several.jsonl").write_bytes(several)
            write_files(rig, folder, scratch, "features-")


main(Path(sys.argv[1]))
