import time

import pytest
from tenacity import Retrying

from memtrial.core.errors import CallFailed
from memtrial.core.retry import Breaker, GivenUp, policy, retry_after
from memtrial.core.spec import Patience


def waits_for(error, breaker=None):
    waits = []

    def call():
        raise error

    with pytest.raises(CallFailed):
        Retrying(**policy(Patience(), breaker or Breaker("x")), sleep=waits.append)(call)
    return waits


def test_only_a_passing_failure_is_retried_and_each_wait_is_longer():
    waits = waits_for(CallFailed("busy", retry=True))
    assert len(waits) == 4 and waits == sorted(waits)
    assert waits_for(CallFailed("refused")) == []


def test_retry_after_is_honoured_unless_it_is_too_long():
    assert min(waits_for(CallFailed("later", retry=True, wait=7))) >= 7
    assert waits_for(CallFailed("tomorrow", retry=True, wait=86400)) == []


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "3"}, 3),
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_form(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_failing_service_loses_its_retries_then_its_calls_until_it_succeeds():
    breaker = Breaker("x", limit=6)
    for _ in range(5):
        breaker.failed("down", time.monotonic())
    breaker.check()
    assert waits_for(CallFailed("down", retry=True), breaker) == []
    breaker.failed("down", time.monotonic())
    with pytest.raises(GivenUp, match="down"):
        breaker.check()
    breaker.succeeded()
    breaker.check()


def test_three_slow_failures_give_a_service_up():
    breaker = Breaker("x")
    for _ in range(3):
        breaker.failed("hangs", time.monotonic() - 120)
    with pytest.raises(GivenUp):
        breaker.check()


def test_failures_about_one_input_count_once():
    breaker = Breaker("x", limit=2)
    for _ in range(10):
        breaker.failed("poison", time.monotonic() - 120, "c1")
    assert breaker.failures == 1
    breaker.check()


@pytest.mark.parametrize(("idle", "is_open"), [(Breaker.PAUSE + 1, True), (121, False)])
def test_a_service_is_left_alone_for_as_long_as_it_took_to_give_it_up(idle, is_open):
    breaker = Breaker("x")
    for _ in range(3):
        breaker.failed("hangs", time.monotonic() - 120)
    breaker.first, breaker.last = breaker.first - idle, breaker.last - idle
    assert breaker.is_open == is_open
