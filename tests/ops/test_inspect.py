from datetime import UTC, datetime, timedelta

from tests.support.rig import envelope


def test_the_summary_counts_each_state_and_changes_nothing(rig):
    rig.failed("f")
    rig.expired("e", ago=300, owner="web-3:1")
    rig.claimed("u", lease=None)
    rig.claimed("l")
    rig.fill("d", delay=3600)
    rig.push(envelope("old", timestamp=rig.now() // 1000 - 7200))
    rig.fill("p", priority=True)
    before = rig.snapshot()
    found = rig.queue.inspect()
    assert rig.counts() == {"pending": 2, "delayed": 1, "claimed": 3, "failed": 1}
    assert (found.expired, found.unleased, found.oldest_expired_owner) == (1, 1, "web-3:1")
    assert 7200 <= found.oldest_pending_seconds < 7300
    assert 300 <= found.oldest_expired_seconds < 400
    assert (rig.ids("expired"), rig.ids("unleased"), len(rig.ids(None))) == (["e"], ["u"], 7)
    assert rig.snapshot() == before


def test_a_listing_of_several_pages_skips_and_repeats_nothing_in_any_state(rig):
    def ids(prefix):
        return [f"{prefix}{n}" for n in range(2300)]

    rig.failed(ids("failed"))
    rig.claimed(ids("unleased"), lease=None)
    rig.expired(ids("expired"))
    rig.fill(ids("delayed"), delay=3600)
    rig.fill(ids("pending"))
    for state in ("failed", "unleased", "expired", "delayed", "pending"):
        assert rig.ids(state) == ids(state)


def test_a_listing_of_claims_survives_acks_and_renewals(rig):
    claims = rig.claimed(range(300))
    listed = []
    for message in rig.queue.messages("claimed"):
        listed.append(message.id)
        settle = rig.queue.ack if int(message.id) % 2 else rig.queue.renew
        settle(message.receipt)
    assert listed == [claim.id for claim in claims]


def test_messages_can_be_filtered_by_reason_owner_id_and_time(rig):
    rig.queue.reject(*rig.claimed("a", owner="web-1:5"), reason="Disk full")
    rig.queue.reject(*rig.claimed("b", owner="web-2:5"), reason="timeout")

    def ids(**wanted):
        return [message.id for message in rig.queue.messages(**wanted)]

    assert (ids(reason="disk"), ids(owner="web-2"), ids(id="b")) == (["a"], ["b"], ["b"])
    assert (ids(since=3600), ids(until=3600)) == (["a", "b"], [])
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    assert (ids(since=tomorrow), ids(until=tomorrow)) == ([], ["a", "b"])


def test_queues_are_found_on_every_primary_even_without_a_pending_list(rig):
    names = [f"q{n}" for n in range(12)] + ["{tag}x", "a.queue.b", "st*r[x]"]
    for name in names:
        rig.sibling(name).failed("a")
    assert rig.client.queues() == sorted(names)
