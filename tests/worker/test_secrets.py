"""No password of the connection is stored with a message."""

import re

import pytest

import qctl
from qctl import redaction
from qctl.testing.sandbox import wait_until
from tests.support.processes import qctl as run_qctl

PASSWORD, ENCODED_PASSWORD = "hunter2/secret", "hunter2%2Fsecret"


@pytest.fixture
def url(box):
    return box.server("--requirepass", PASSWORD).url.replace("//", f"//:{ENCODED_PASSWORD}@")


def stored_text(url):
    commands = ["export"], ["log", "--json"], ["status", "a", "--json"], ["inspect", "--id", "a"]
    return "".join(run_qctl("-u", url, verb, "jobs", *rest).out for verb, *rest in commands)


def test_the_password_is_redacted_when_a_command_prints_its_url(url):
    run_qctl("-u", url, "publish", "jobs", "x", "--id", "a", "--track")
    script = 'echo "cannot reach $QCTL_URL" >&2; exit 65'
    run_qctl("-u", url, "work", "jobs", "--until-empty", "--", "sh", "-c", script, code=9)
    stored = stored_text(url)
    assert "cannot reach redis://:***@127.0.0.1" in stored and "hunter2" not in stored


@pytest.mark.parametrize("error", [qctl.PermanentFailure, OSError])
def test_the_password_is_redacted_from_a_handlers_error_and_progress(url, error):
    def handle(job):
        job.progress(f"logging in with {PASSWORD}")
        wait_until(lambda: next(queue.messages()).progress, "the progress")
        # Reverse the stored progress, so that redacting the reason cannot hide a leak in it.
        raise error(f"{PASSWORD} was refused after {next(queue.messages()).progress[::-1]}")

    with qctl.connect(
        url.replace(f":{ENCODED_PASSWORD}@", ""), password=lambda: PASSWORD
    ) as client:
        queue = client.queue("jobs")
        queue.config(max_attempts=1)
        queue.publish("x", id="a")
        qctl.Worker(queue, handle, until_empty=True).run()
    stored = stored_text(url)
    assert "*** was refused after *** htiw" in stored and "hunter2" not in stored


def test_the_password_is_redacted_from_a_reason_that_an_operator_gives(url):
    with qctl.connect(url) as client:
        client.queue("jobs").publish("x", id="a")
    run_qctl("-u", url, "quarantine", "jobs", "--id", "a", "--reason", f"see {url}")
    assert "hunter2" not in stored_text(url)


def test_truncating_a_text_never_exposes_part_of_a_password():
    redaction.register_password(PASSWORD)
    text = f"before {PASSWORD} after"
    for length in range(1, len(text) + 1):
        assert not set(redaction.redacted(text, end=length)) & set("hun2/sc")
        assert not set(redaction.redacted_tail(text.encode(), length)) & set("hun2/sc")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pg://app:pw@db/x failed for a@b.org", "pg://app:***@db/x failed for a@b.org"),
        ("redis://h?password=pw&db=1", "redis://h?password=***&db=1"),
        ("http://h:8080/?to=ann@example.org", "http://h:8080/?to=ann@example.org"),
        ("the pass is a passage", "the *** is a passage"),
    ],
)
def test_only_passwords_are_redacted(text, expected):
    redaction.register_password("pass")
    assert redaction.redacted(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        r"redis:\/\/:p%40ss!word99@h",
        "?password=ab,cd%40efgh",
        r"p\u00e4sswort99",
        r"b'p\xc3\xa4sswort99'",
        "\x1b[31ms3cret",
    ],
)
def test_a_password_is_redacted_however_it_is_escaped(text):
    qctl.connect("redis://unused?password=ab,cd%40efgh", password="pässwort99")
    redaction.register_password("s3cret")
    assert not re.search("word99|efgh|wort99|s3cret", redaction.redacted(text))
