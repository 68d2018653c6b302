"""Output is safe when names and payloads contain markup or escapes, and shows no password."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import qctl, run
from tests.support.rig import envelope

MARKUP = "[bold]x[/tmp] :smile: 'a\" $(id) \\ |=\u202e"
ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\r\nforged"
HARMFUL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e😄]|^forged", re.MULTILINE)
PASSWORD = "s3cr3t-pw"


@pytest.fixture
def hostile(solo):
    rig = solo.sibling(MARKUP)
    rig.push(*(envelope(f"{n}{MARKUP}{ESCAPES}", [MARKUP, ESCAPES]) for n in range(3)))
    failed, expired = rig.queue.claim(lease=60, count=2, owner=MARKUP)
    rig.queue.reject(failed, reason=MARKUP + ESCAPES.replace("\r\n", ""))
    rig.expire(expired)
    return rig


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_markup_and_escape_sequences_are_printed_literally(hostile, flags):
    hostile.redis.lpush(f"{hostile.namespace}.queue.{ESCAPES}", "a name that qctl would refuse")
    name = hostile.name
    for arguments in (
        ["inspect"],
        ["inspect", name, "--since", "2000-01-01", "--payloads"],
        ["inspect", name, "--by-reason"],
        ["inspect", name + "x"],
        ["inspect", name, "--state", MARKUP + ESCAPES],
        ["inspect", "--" + MARKUP + ESCAPES],
        ["check"],
        ["doctor"],
        ["claim", name],
        ["drain", "--all"],
        ["work", name, "--max-jobs", 1, "--", "true"],
    ):
        result = hostile.qctl(*flags, *arguments, code=None)
        shown = result.out + result.err
        assert result.code != 70 and "[bold]x[/tmp] :smile:" in shown, arguments
        assert not HARMFUL.search(shown), arguments


def test_json_keeps_the_text_exactly(hostile):
    record = hostile.run("claim").record
    assert (record["id"], record["payload"]) == (f"2{MARKUP}{ESCAPES}", [MARKUP, ESCAPES])


def test_a_suggested_command_is_safe_to_paste(hostile):
    findings = hostile.qctl("doctor", "--json", code=8).records
    (fix,) = [finding["fix"] for finding in findings if finding["topic"] == "expired"]
    assert json.loads(run(["bash", "-c", f"{fix} --json"], hostile.env).out)["reclaimed"] == 1


def test_a_hostile_queue_name_breaks_neither_metric_labels_nor_performance_data(hostile):
    families = text_string_to_metric_families(hostile.qctl("metrics").out)
    labels = {sample.labels.get("queue") for family in families for sample in family.samples}
    assert labels == {None, MARKUP.replace("\u202e", "\\u202e")}
    line = hostile.qctl("check", code=2).out
    assert (line.count("\n"), line.count("|"), line.partition("|")[2].count("'")) == (1, 1, 10)


@pytest.mark.parametrize(
    "arguments",
    [
        "inspect -u {url}",
        "check -u {url}",
        "doctor -u {url}",
        "work jobs -u {url} -- true",
        "inspect -u {url}/abc",
        "inspect -u redis://:{password}/x@127.0.0.1:{port}",
        "inspect -u http://:{password}@127.0.0.1:{port}",
        "inspect -u redis://127.0.0.1:{port}?password={password}",
        "inspect {url}",
        "{url} inspect",
        "pause jobs {url}",
        "pause jobs :{password}@127.0.0.1",
        "inspect --ur={url}",
        "inspect --password={password}",
        "inspect --password-file {password}",
        "inspect -a {password}",
        "inspect --timeout {url}",
        "inspect -n {url}",
        "ack jobs {url}",
        "claim jobs --count {url}",
        "publish jobs -f {url}",
    ],
)
def test_no_password_appears_in_any_error(solo, arguments):
    url = solo.url.replace("//", f"//user:{PASSWORD}@")
    result = qctl(*arguments.format(url=url, password=PASSWORD, port=solo.port).split(), code=None)
    assert result.code in (1, 2, 3)
    assert PASSWORD[:6] not in result.out + result.err


def test_no_password_appears_in_a_suggested_command(own):
    own.expired("a")
    own.redis.execute_command("ACL", "SETUSER", "op", "on", f">{PASSWORD}", "~*", "+@all")
    shown = own.qctl("inspect", "-u", own.url.replace("//", f"//op:{PASSWORD}@")).out
    assert "drain jobs" in shown and PASSWORD not in shown
