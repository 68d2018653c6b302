"""The Python equivalents of the commands, each run with the blocking API and the asyncio API."""

import asyncio
import gzip
import inspect
import io

import pytest

import qctl
import qctl.api.utopia
import qctl.blocking
from tests.support import servers
from tests.support.rig import envelope


class BlockingAdapter:
    """Lets one test drive an object of qctl.aio as if it were blocking."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        return self._adapt(getattr(self._target, name))

    def _adapt(self, value):
        async def listed():
            return [item async for item in value]

        if inspect.ismethod(value):
            return lambda *arguments, **options: self._adapt(value(*arguments, **options))
        if inspect.iscoroutine(value) or inspect.isasyncgen(value):
            return self._runner.run(listed() if inspect.isasyncgen(value) else value)
        is_async_object = type(value).__module__.startswith("qctl.api")
        return BlockingAdapter(value, self._runner) if is_async_object else value


@pytest.fixture(params=["blocking", "asyncio"])
def client(request, rig):
    if request.param == "blocking":
        yield rig.client
        return
    with asyncio.Runner() as runner:
        client = BlockingAdapter(qctl.aio.connect(rig.url, namespace=rig.namespace), runner)
        yield client
        client.close()


@pytest.mark.parametrize(
    ("blocking", "source"),
    [
        (qctl.Client, qctl.aio.Client),
        (qctl.Queue, qctl.aio.Queue),
        (qctl.blocking.Utopia, qctl.api.utopia.Utopia),
    ],
)
def test_the_blocking_and_asyncio_classes_have_the_same_members(blocking, source):
    def members(kind):
        return {name: member for name, member in inspect.getmembers(kind) if name[0] != "_"}

    assert members(blocking).keys() == members(source).keys()
    for name, member in members(blocking).items():
        assert getattr(member, "__wrapped__", None) in (None, members(source)[name])


def test_a_message_is_published_claimed_rejected_reclaimed_and_retried(client, rig):
    queue = client.queue("jobs")
    assert queue.publish({"n": 1}, id="a").status == "enqueued"
    assert queue.publish("x", id_from_content=True).id == rig.ids()[1]
    with pytest.raises(qctl.Conflict):
        queue.publish({"n": 2}, id="a")
    first, second = queue.claim(lease=60, count=2, wait=1)
    assert queue.renew(first) + queue.reject(first, reason="boom") == ["renewed", "failed"]
    assert (queue.reasons(), queue.knows("a"), queue.knows("b")) == ([("boom", 1)], True, False)
    rig.expire(second)
    assert client.drain() == {"jobs": qctl.Reclaimed(1)}
    with pytest.raises(qctl.ClaimLost):
        queue.ack(second)
    assert queue.retry(all=True).retried == 1
    assert [message.attempt for message in queue.messages("pending")] == [2, 1]


def test_lines_come_from_a_path_or_any_binary_file(client, tmp_path):
    queue, problems = client.queue("jobs"), []
    (tmp_path / "lines").write_bytes(b'{"id":1}\n{"id":2}\n')
    assert queue.publish_lines(tmp_path / "lines", id_field="id").enqueued == 2
    packed = gzip.open(io.BytesIO(gzip.compress(b'{"id":2}\noops\n{"id":3}\n')))  # noqa: SIM115
    result = queue.publish_lines(
        packed, id_field="id", keep_going=True, on_problem=lambda line, _: problems.append(line)
    )
    assert (result.enqueued, result.existing, result.invalid, problems) == (1, 1, 1, [2])
    with pytest.raises(qctl.InvalidInput, match="line 2") as caught:
        queue.publish_lines(io.BytesIO(b"{}\noops\n{}\n"))
    assert (caught.value.partial.enqueued, caught.value.partial.last_line) == (1, 1)


def test_export_purge_and_import(client, rig, tmp_path):
    queue, copy = client.queue("jobs"), client.queue("copy")
    with pytest.raises(qctl.NotFound):
        queue.purge("all")
    rig.failed("f")
    rig.fill("ab")
    assert queue.export(tmp_path / "export").messages == 3
    with (tmp_path / "export").open("rb") as file, pytest.raises(qctl.InvalidInput, match="write"):
        queue.export(file)
    assert queue.purge("pending", dry_run=True).purged == 2
    with pytest.raises(qctl.InvalidInput, match="not confirmed"):
        queue.purge("pending", confirm=lambda count: False)
    assert queue.purge("pending", backup=tmp_path / "backup").purged == 2
    assert (rig.ids(None), copy.import_(tmp_path / "export").imported) == (["f"], 3)
    assert queue.import_(io.BytesIO((tmp_path / "backup").read_bytes())).imported == 2
    assert rig.envelopes() == rig.sibling("copy").envelopes()


def test_inspect_check_doctor_and_metrics_report_an_expired_claim(client, rig):
    rig.expired("a")
    (view,) = client.inspect()
    assert (view.name, view.summary.expired) == ("jobs", 1)
    assert [finding.fix for finding in view.findings] == ["qctl drain jobs"]
    assert client.check().problems == (f"jobs: {view.findings[0].text}",)
    assert [client.check(name, max_expired=1).status for name in ("jobs", "x")] == ["ok", "unknown"]
    assert {"version", "expired"} <= {finding.topic for finding in client.doctor()}
    assert f'expired_claims{{queue="jobs",queue_namespace="{rig.namespace}"}} 1' in client.metrics()
    with pytest.raises(qctl.NotFound, match="Did you mean jobs"):
        client.expect("jbos")


def test_utopia_jobs_can_be_listed_acked_reclaimed_retried_and_deleted(client, rig, tmp_path):
    def send(command, part, *arguments):
        key = f"{rig.namespace}.{part}"
        with servers.client(servers.port_of_key(rig.port, key.encode())) as node:
            node.execute_command(command, key, *arguments)

    rig.external_pushes = None
    for pid in ("done", "stranded", "failed", "dropped", "leftover"):
        send("SET", f"jobs.jobs.{pid}", envelope(pid))
    send("LPUSH", "processing.jobs", "done", "stranded")
    send("LPUSH", "failed.jobs", "failed")
    queue = client.queue("jobs")
    utopia = queue.utopia
    assert (client.queues(), utopia.inspect().processing) == (["jobs"], 2)
    assert [message.id for message in queue.messages("utopia-failed")] == ["failed"]
    assert (utopia.ack("done"), utopia.ack("done"), utopia.reclaim(0).requeued) == (True, False, 1)
    assert utopia.retry(ids=["failed", "typo"]).unknown_ids == ["typo"]
    assert [orphan.message.id for orphan in utopia.orphans()] == ["dropped", "leftover"]
    assert utopia.requeue_orphans(ids=["dropped"]).requeued == 1
    assert utopia.delete_orphans(tmp_path / "backup", all=True).deleted == 1
    assert [claim.json()["n"] for claim in rig.consume()] == ["stranded", "failed", "dropped"]


def test_a_blocking_listing_started_in_an_event_loop_continues_after_the_loop_closes(solo):
    solo.fill(range(200))

    async def begin():
        found = solo.queue.messages("pending")
        next(found)
        return found

    assert len(list(asyncio.run(begin()))) == 199
