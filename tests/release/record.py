"""Writes the fixtures of a release: `python -m tests.release.record FOLDER`, at that release."""

import json
import os
import sys
import tempfile
from pathlib import Path

from qctl.testing.sandbox import Sandbox
from tests.release import interface, stored
from tests.support.rig import Rig, envelope

FIFTY_YEARS = 50 * 365 * 86400


def populate(rig):
    """Every state, every encoding, and an id and a receipt whose message is done."""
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


def write(path, sections):
    """One line an entry, so that the file stays short and a difference shows."""
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sections.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(folder):
    folder.mkdir(exist_ok=True)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    write(folder / "commands.json", interface.commands())
    write(folder / "names.json", interface.names())
    with Sandbox() as box, tempfile.TemporaryDirectory() as scratch:
        with Rig(box.server().url) as rig:
            write(folder / "session.json", interface.session(rig, Path(scratch)))
        with Rig(box.server().url, namespace="qctl") as rig:
            populate(rig)
            write(folder / "keys.json", stored.dump(rig.redis))
            listing = rig.run("inspect", "--since", "2000-01-01", "--payloads").stdout
            (folder / "listing.jsonl").write_bytes(listing)
            (folder / "export.jsonl").write_bytes(rig.run("export").stdout)
            backup = Path(scratch, "whole")
            rig.run("purge", "--state", "all", "--yes", "--backup", backup)
            (folder / "backup.jsonl").write_bytes(backup.read_bytes())


main(Path(sys.argv[1]))
