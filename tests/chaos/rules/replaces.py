"""Rules for `publish --replace`. Each payload is a version number, which only rises."""

import bisect
import json
from collections import Counter, defaultdict


def _calls_and_runs(history):
    """For each id, yield its replaces, and the version and delivery of each successful job."""
    calls_by_id = defaultdict(list)
    for call in history.calls["replace"]:
        calls_by_id[call.request["id"]].append(call)
    for id, calls in calls_by_id.items():
        runs = [
            (json.loads(history.successes[each.receipt]["payload"])[0], each)
            for each in history.latest.deliveries.get(id, ())
            if each.receipt in history.successes
        ]
        yield calls, runs


def _version_of(call):
    return call.request["chunk"]


def no_replaced_payload_runs(history, faults):
    for calls, runs in _calls_and_runs(history):
        answered = [call for call in calls if call.answer]
        answer_times = [call.ended for call in answered]
        for version, delivery in runs:
            earlier_count = bisect.bisect(answer_times, delivery.time)
            is_stale = earlier_count and version < _version_of(answered[earlier_count - 1])
            if is_stale and not faults.may_have_undone(delivery):
                yield "a replaced payload ran", (version, delivery.receipt)


def each_replace_runs_at_most_once(history, faults):
    """A version is sent again after a lost reply or a restart, and may then run again."""
    for calls, runs in _calls_and_runs(history):
        acked = Counter(version for version, each in runs if each.verb == "ack" and each.is_settled)
        for version in acked - Counter(map(_version_of, calls)):
            yield "a replace ran twice", version


def latest_payload_runs(history, faults):
    """A message ends only when its latest version is done.

    A message has ended if a replace of its id is answered with "enqueued", or if the run is over.
    """
    for calls, runs in _calls_and_runs(history):
        done_versions = {version for version, each in runs if each.may_be_acked}
        possible_versions = set()  # the message has one of these
        for call in (*calls, None):
            has_ended = not call or (call.answer and call.answer["status"] == "enqueued")
            if has_ended and possible_versions and possible_versions.isdisjoint(done_versions):
                yield "the latest payload never ran", min(possible_versions)
            if call and call.answer:
                possible_versions = {_version_of(call)}
            elif call and possible_versions:
                possible_versions.add(_version_of(call))
