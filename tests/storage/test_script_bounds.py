"""The number of Redis commands in each script is at most linear in the size of its chunk."""

import io

from qctl.connection import blocking, scripts
from qctl.ops.claim import Claimer
from qctl.ops.dispatch import dispatch
from qctl.storage import migration, outbox
from qctl.testing import run_jobs
from tests.support.costs import counted
from tests.support.processes import ROOT

CHUNK_SIZE = 400
COMMANDS_PER_MESSAGE = 45
COMMANDS_PER_SCRIPT = 150
QUEUE_SCRIPTS = {
    ".".join(path.relative_to(ROOT / "lua").with_suffix("").parts)
    for pattern in ("*.lua", "outbox/*.lua", "inspect/*.lua")
    for path in (ROOT / "lua").glob(pattern)
}
# These scripts do not loop over messages. They need a replica, a worker thread or a lost Redis key.
NOT_RUN = {"barrier", "report", "outbox.resolve_missing"}


async def no_delivery(*arguments):
    return 0, 0, 0


def run_every_script(rig, monkeypatch):
    """Run every operation on full chunks.

    Each ordering key has a head, and a delayed successor that starts when the head leaves.
    """
    queue, ids, rounds = rig.queue, [], iter(range(100))
    queue.config(track=True, id_retention=3600, max_running=10**6, backoff=(0, 0))

    def refill():
        queue.purge("all")
        number = next(rounds)
        ids[:] = [f"{number}.{n}" for n in range(CHUNK_SIZE)]
        queue.publish_many([(id, "x", id) for id in ids])
        queue.publish_many([(f"{id}.next", "x", id) for id in ids], delay=3600)

    def refill_and_claim():
        refill()
        return queue.claim(lease=60, count=CHUNK_SIZE)

    queue.ack(*refill_and_claim())
    queue.retry(all=True, state="delayed")
    queue.inspect()
    list(queue.messages())
    claims = refill_and_claim()
    queue.renew(*claims)
    list(queue.messages())
    rig.client.check()
    queue.workers()
    queue.publish_many([(id, "new", id) for id in ids], replace=True)
    queue.ack(*claims)
    queue.release(*refill_and_claim(), delay=3600)
    queue.reject(*refill_and_claim(), retry=True)
    queue.reject(*queue.claim(count=CHUNK_SIZE))
    list(queue.messages())
    list(queue.log())
    queue.retry(all=True)
    rig.expire(*refill_and_claim())
    queue.drain()
    queue.publish_many([(id, "x", id) for id in ids])
    queue.edit(ids[0], "new")
    queue.status(ids[0])
    queue.quarantine_many(ids)
    refill_and_claim()
    queue.cancel(*ids)
    refill()
    queue.export(file := io.BytesIO())
    queue.move("other", state="all")
    rig.sibling("copy").queue.import_(io.BytesIO(file.getvalue()))
    refill()
    rig.redis.delete(rig.keys["ids"])
    blocking.run(migration.migrate(rig.store))
    queue.purge("all", forget_ids=True)
    rig.fill("ab")
    queue.purge("all", ids=["a", "b"])
    queue.purge("all", forget_ids=True)
    with monkeypatch.context() as patch:  # so that the outbox keeps a transfer for each message
        patch.setattr(outbox, "_forward_group", no_delivery)
        for claim in refill_and_claim():
            queue.ack(claim, then="next", payload="x")
    queue.export(io.BytesIO(), on_progress=lambda *_: queue.publish("x", delay=3600))
    rig.redis.delete(rig.keys["routes"])
    queue.drain()
    receipts = [claim.receipt for claim in refill_and_claim()]
    rejects = [("retry", receipt, "why", b"") for receipt in receipts[CHUNK_SIZE // 2 :]]
    call = dispatch(
        Claimer(rig.store, 60, None), receipts[: CHUNK_SIZE // 2], rejects, CHUNK_SIZE, 0, 0, ""
    )
    blocking.run(call)
    queue.purge("all")
    queue.publish_many([(f"batch.{id}", "x", id) for id in ids], batch="b", then="next")
    rig.consume()
    queue.schedule.set("s", every=1, missed="all")
    rig.set_next_tick("s", rig.now() // 1000 - CHUNK_SIZE)
    queue.drain()
    queue.schedule.remove("s")
    queue.purge("all")
    queue.publish("x", delay=1)
    run_jobs(queue, lambda job: None)
    queue.delete()


def test_every_script_is_linear_in_its_chunk(solo, monkeypatch):
    with counted(solo, monkeypatch) as runs:
        run_every_script(solo, monkeypatch)
    max_commands = COMMANDS_PER_SCRIPT + COMMANDS_PER_MESSAGE * 2 * CHUNK_SIZE
    assert [(name, commands) for name, commands in runs if commands > max_commands] == []
    assert QUEUE_SCRIPTS - NOT_RUN - {name for name, _ in runs} == set()


def test_a_lua_module_is_run_once_and_only_when_it_is_required(solo, monkeypatch):
    texts = {
        "main": """
            for _ = 1, 3 do local counter = require("counter") counter.n = counter.n + 1 end
            if #ARGV > 0 then local _ = require("broken") end
            local other = require("other")
            return other.n""",
        "counter": "return { n = 0 }\n",
        "other": 'local counter = require("counter")\nreturn counter\n',
        "broken": 'error("it was set up")\n',
    }
    monkeypatch.setattr(scripts, "read", texts.get)
    source = scripts.load.__wrapped__("main").source
    assert (solo.redis.eval(source, 0), source.count(b"n = 0")) == (3, 1)
