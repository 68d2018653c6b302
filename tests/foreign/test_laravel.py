"""What a survey and a rescue do that is specific to Laravel."""

import time

import pytest

from tests.support.systems import Laravel


@pytest.fixture
def laravel(solo_site):
    """A Laravel queue named mail, with only a delayed job."""
    return Laravel(solo_site)


def test_a_job_gets_its_attempt_back_and_no_other_byte_changes(laravel):
    laravel.add_stuck("a")
    laravel.rescue()
    assert laravel.stored() == [laravel.job("a").replace('"attempts": 0', '"attempts":0')]
    assert laravel.site.ask("LRANGE", f"{laravel.pending_key}:notify", 0, -1) == [b"1"]


@pytest.mark.parametrize(("timeout", "stuck"), [(None, 1), (60, 1), (86400, 0), (0, 0)])
def test_a_job_whose_timeout_outlasts_its_reservation_has_to_be_named(laravel, timeout, stuck):
    laravel.add_stuck("a", timeout=timeout)
    assert laravel.site.rows("stuck", "doubtful") == [(stuck, 1 - stuck)]
    assert (laravel.rescue(dry_run=True).requeued, laravel.rescue(ids=["a"]).ids) == (stuck, ["a"])


def test_horizons_time_gives_the_age_and_its_records_are_no_queue(laravel):
    laravel.add_pending("a", createdAt=None, pushedAt=f"{time.time() - 600:.4f}")
    laravel.site.send(
        ("ZADD", "laravel_horizon:pending_jobs", -1, "a"),
        ("HSET", "laravel_horizon:a", "payload", laravel.job("a"), "status", "pending"),
        ("SADD", "laravel_horizon:measured_queues", "queue:mail"),
        ("HSET", "laravel_horizon:queue:mail", "throughput", 1),
    )
    ((system, age),) = laravel.site.rows("system", "oldest_pending_seconds")
    assert (system, round(age, -2)) == ("laravel", 600)


def test_failed_jobs_are_said_to_be_in_the_database(laravel):
    assert "artisan queue:failed" in laravel.run("--yes", "--failed", code=2).err
    assert "artisan queue:failed" in laravel.site.qctl("survey", "--failed").err
