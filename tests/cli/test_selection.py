"""How commands select messages: by repeated options, from stdin and by time."""

import pytest

from tests.support.commands import every_command
from tests.support.rig import envelope


def test_quarantine_takes_several_ids_and_reports_the_missing_ids(rig):
    rig.fill("abc")
    result = rig.run("quarantine", "--id", "a", "--id", "nope", "--id", "c", code=3)
    assert ([r["id"] for r in result.records], rig.ids()) == (["a", "c"], ["b"])
    assert "with id nope" in result.err


def test_inspect_and_purge_take_several_ids_and_report_the_missing_ids(solo):
    solo.fill("abc")
    ids = ("--id", "a", "--id", "c", "--id", "nope")
    found = solo.run("inspect", *ids, code=3)
    assert ([r["id"] for r in found.records], "id nope" in found.err) == (["a", "c"], True)
    purged = solo.run("purge", "--state", "all", *ids, "--yes", code=3)
    assert (purged.record["missing"], purged.err) == (
        ["nope"],
        "qctl: jobs has no message with id nope\n",
    )
    assert solo.ids() == ["b"]


def test_a_repeated_filter_is_refused_but_a_repeated_setting_uses_the_last_value(solo):
    solo.fill("ab")
    twice = solo.run("purge", "--state=failed", "--state", "pending", "--yes", code=2)
    assert ("--state is given more" in twice.err, solo.counts()) == (True, {"pending": 2})
    assert solo.run("inspect", "--url", "unix:///none", "--url", solo.url).err == ""
    claimed = solo.run("claim", "--count", 2, "--count", 1)
    assert (len(claimed.records), "the last counts" in claimed.err) == (1, True)


def test_ids_on_stdin_can_be_plain_lines_or_the_json_output_of_inspect(rig):
    rig.failed(["a", "b c", "{tag}d", "e"])
    assert rig.run("retry", "--id", "-", stdin='a\r\n\r\n"b c"\r\n{tag}d').record["retried"] == 3
    listed = rig.run("inspect", "--state", "pending", "--limit", 2, "--payloads").stdout
    assert len(rig.run("inspect", "--id", "-", stdin=listed).records) == 2
    rig.run("quarantine", "--id", "-", stdin=listed)
    assert rig.run("purge", "--state", "all", "--id", "-", "-y", stdin=listed).record["purged"] == 2
    rig.run("retry", "--entry", "-", stdin=rig.run("inspect", "--state", "failed").stdout)
    rig.run("publish", "x", "--id", "-", stdin="f\n")
    assert rig.ids(None) == ["{tag}d", "e", "f"]


@pytest.mark.parametrize("command", ["ack", "renew", "release", "reject", "quarantine --receipt"])
def test_receipts_on_stdin_can_be_the_json_output_of_inspect(solo, command):
    receipts = [claim.receipt for claim in solo.claimed("ab")]
    verb, *flags = command.split()
    listed = solo.run("inspect", "--state", "claimed").stdout
    assert [r["receipt"] for r in solo.run(verb, *flags, "-", stdin=listed).records] == receipts
    assert "has no receipt" in solo.run(verb, *flags, "-", stdin='{"id":"a"}', code=2).err


def test_an_empty_stdin_selects_nothing(solo):
    solo.failed("a")
    for command in (("purge", "--state", "all", "--yes"), ("retry",), ("quarantine",)):
        assert "nothing to do" in solo.run(*command, "--id", "-").err
    assert solo.counts() == {"failed": 1}


def test_the_help_of_every_id_option_mentions_stdin():
    helps = {
        name: param.help
        for name, command in every_command().items()
        for param in command.params
        if "--id" in param.opts
    }
    assert len(helps) > 6 and [name for name, help in helps.items() if "stdin" not in help] == []


@pytest.mark.parametrize("command", [("purge", "--state", "all", "--yes"), ("retry", "--all")])
def test_the_cutoff_is_printed_and_needs_a_time_zone_unless_the_machine_uses_utc(solo, command):
    solo.fill("a")

    def run(zone, until, code=0):
        arguments = command[0], "jobs", *command[1:], "--until", until
        return solo.qctl(*arguments, env={"TZ": zone}, code=code)

    refused = run("CET-1", "2020-12-25 09:00", code=2)
    assert "2020-12-25T09:00:00Z or 2020-12-25T09:00:00+01:00" in refused.err
    assert "until 2020-12-25 09:00:00 UTC" in run("UTC", "2020-12-25 09:00").out
    assert "until 2020-12-25 08:00:00 UTC" in run("CET-1", "2020-12-25 09:00 Europe/Berlin").out
    assert solo.run(*command, "--since", "@86400", "--until", "1 hour ago").record.keys() >= {
        "since",
        "until",
    }


def test_the_confirmation_prompt_of_purge_shows_the_cutoff(solo):
    solo.push(envelope("a"))
    terminal = solo.terminal("purge", "jobs", "--state", "pending", "--until", "2024-01-01")
    terminal.expect("1 message (pending, until 2024-01-01 00:00:00 UTC)")
    terminal.type("y\n")
    assert "1 purged" in terminal.wait()
