"""Runs the recipes for Django, FastAPI, Sentry and OpenTelemetry. See `make test-frameworks`."""

import contextlib
import gzip
import json
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from opentelemetry.sdk.trace import TracerProvider

from qctl import Worker
from qctl.testing.sandbox import free_port, wait_until
from tests.support.docs import examples
from tests.support.processes import Background, run

EXAMPLES = examples()
DJANGO, FASTAPI, SENTRY = (f"frameworks.md: {name}" for name in ("Django", "FastAPI", "Sentry"))


def start_script(rig, name, folder):
    """Start the example's commands in the background. The last command replaces the shell."""
    *first, last = EXAMPLES[name].splitlines()
    command = ["sh", "-ec", "\n".join([*first, f"exec {last}"])]
    return contextlib.closing(Background(command, rig.env, cwd=folder))


DJANGO_PROJECT = {
    "mysite/settings.py": """
import os
from django.db.backends.signals import connection_created

INSTALLED_APPS = ["shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
connection_created.connect(lambda **_: os.write(1, b"connected\\n"), weak=False)
""",
    "shop/__init__.py": "",
    "shop/models.py": """
from django.db import models

class Order(models.Model):
    email = models.TextField()
""",
    "orders.py": """
import django
django.setup()
from django.db import transaction
from shop.jobs import place_order, receipts

with transaction.atomic():
    place_order("rolled-back")
    transaction.set_rollback(True)
with transaction.atomic():
    for n in range(6):
        place_order(f"user{n}")
    assert receipts.inspect().pending == 0
""",
}


def test_the_django_recipe_publishes_on_commit_and_closes_its_connections(solo, tmp_path):
    for name, source in (DJANGO_PROJECT | {"shop/jobs.py": EXAMPLES[DJANGO]}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    variables = solo.env | {"DJANGO_SETTINGS_MODULE": "mysite.settings"}
    for arguments in (["-m", "django", "migrate", "--run-syncdb"], ["orders.py"]):
        run([sys.executable, *arguments], variables, cwd=tmp_path)
    without_hook = "work", "receipts", "--call", "shop.jobs:send_receipt"
    assert (
        "--setup django:setup" in run(["qctl", *without_hook], variables, code=2, cwd=tmp_path).err
    )
    receipts = solo.sibling("receipts")
    assert receipts.counts() == {"pending": 6}
    with start_script(solo, f"{DJANGO} 2", tmp_path) as worker:
        wait_until(lambda: not receipts.counts(), "the receipts")
        worker.signal(signal.SIGTERM)
        worker.wait()
        # Django's default is a new connection for each request. Four children would open four.
        expected = ["connected"] * 6 + [f"sending a receipt to user{n}" for n in range(6)]
        assert sorted(worker.out.splitlines()) == expected


def test_the_fastapi_recipe_returns_a_jobs_result(solo, tmp_path):
    (tmp_path / "app.py").write_text(EXAMPLES[FASTAPI])
    port = free_port()

    def request(method):
        url = f"http://127.0.0.1:{port}/reports/may"
        with build_opener(ProxyHandler({})).open(Request(url, method=method)) as response:
            return json.load(response)

    command = [sys.executable, "-m", "uvicorn", "app:app", "--port", port]
    with (
        contextlib.closing(Background(command, solo.env, cwd=tmp_path)) as server,
        start_script(solo, f"{FASTAPI} 2", tmp_path),
    ):
        wait_until(lambda: "Uvicorn running" in server.err, "the web server")
        with pytest.raises(HTTPError, match="404"):
            request("GET")
        assert [request("PUT"), request("PUT")] == [{"status": "enqueued"}, {"status": "existing"}]
        wait_until(lambda: request("GET") == {"report": "the report for may"}, "the report")


def test_the_sentry_recipe_reports_each_exception_once_with_its_tags(solo, tmp_path):
    events = []

    class Sentry(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            items = map(json.loads, gzip.decompress(body).splitlines())
            events.extend(item for item in items if "exception" in item)
            self.send_response(200)
            self.end_headers()

    (tmp_path / "monitored.py").write_text(EXAMPLES[SENTRY])
    mail = solo.sibling("mail")
    mail.queue.config(max_attempts=1)
    mail.queue.publish_many([("good", {"to": "ada"}), ("bad", {"cc": "bob"})])
    with HTTPServer(("127.0.0.1", 0), Sentry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        solo.cleanup.callback(server.shutdown)
        dsn = f"http://key@127.0.0.1:{server.server_port}/1"
        variables = solo.env | {"SENTRY_DSN": dsn, "no_proxy": "127.0.0.1"}
        run(["sh", "-ec", EXAMPLES[f"{SENTRY} 2"]], variables, cwd=tmp_path, code=9)
    (event,) = events
    assert event["exception"]["values"][0]["type"] == "KeyError"
    assert (event["tags"]["queue"], event["tags"]["message_id"]) == ("mail", "bad")


@pytest.mark.parametrize("is_async", [False, True])
def test_opentelemetry_spans_continue_from_a_publish_to_its_job(solo, monkeypatch, is_async):
    tracer = TracerProvider().get_tracer("test")
    with tracer.start_as_current_span("request") as request, monkeypatch.context() as patch:
        patch.setenv("TRACEPARENT", f"00-{'2' * 32}-{'3' * 16}-00")  # the span comes first
        solo.fill("a")
    solo.fill("b")
    parents = []

    def handler(job):
        with tracer.start_as_current_span("job") as span:
            parents.append(span.parent and (span.parent.trace_id, span.parent.span_id))

    async def async_handler(job):
        handler(job)

    Worker(solo.queue, async_handler if is_async else handler, until_empty=True).run()
    assert parents == [(request.context.trace_id, request.context.span_id), None]
