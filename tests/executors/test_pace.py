"""Throttling and queues, met by the real scheduler on a simulated clock."""

import pytest

from terrazarr_serverless.errors import RunFailed
from terrazarr_serverless.executors.pace import Pace
from terrazarr_serverless.executors.scheduler import Scheduler
from tests.executors.simulation import S3_RATES, Service

HEAVY = {"reads": {"gets": 110, "puts": 7}, "writes": {"gets": 10, "puts": 70}}
"""In 2 s. A thousand such workers want several times what the store allows."""


@pytest.mark.parametrize("requests", HEAVY.values(), ids=HEAVY)
def test_a_thousand_workers_finish_against_s3s_first_rates(requests):
    service = Service(1000, 2, requests)
    scheduler, failed = service.run(5000)
    assert failed == 0
    least = max(5000 * requests[kind] / rate for kind, rate in S3_RATES.items())
    assert least < service.now < 1.2 * least
    assert min(service.limits) <= 500
    assert scheduler.invocations < 1.1 * 5000


def test_tasks_that_would_use_up_their_retries_finish_by_the_halving(monkeypatch):
    assert Service(1000, 2, {"gets": 400}).run(1200, retries=2)[1] == 0
    monkeypatch.setattr(Scheduler, "_slow_down", lambda *_: None)
    assert Service(1000, 2, {"gets": 400}).run(1200, retries=2)[1] > 100


def test_the_limit_grows_back_when_the_store_has_scaled():
    class Scaling(Service):
        def advance(self, pause):
            self.rates = dict.fromkeys(S3_RATES, 100 if self.now < 30 else 10**6)
            super().advance(pause)

    service = Scaling(200, 1, {"gets": 10})
    assert service.run(4000)[1] == 0
    assert min(service.limits) <= 100
    assert service.limits[-1] == 200


def test_a_store_that_keeps_up_is_never_held_back():
    service = Service(1000, 2, {"gets": 5, "puts": 2})
    scheduler, failed = service.run(3000)
    assert (failed, scheduler.invocations, set(service.limits)) == (0, 3000, {1000})


def test_calls_that_were_throttled_together_halve_once():
    pace = Pace(1000)
    assert [pace.throttled(0, 1000) for _ in range(3)] == [True, False, False]
    assert pace.limit == 500
    assert not pace.throttled(1, 3)
    assert pace.throttled(1, 300)
    assert sum(pace.take() for _ in range(1000)) == 150


def test_an_outage_stops_the_run_and_does_not_try_every_task():
    service = Service(1000, 2, {"gets": 5}, {"gets": 0})
    with pytest.raises(RunFailed, match="even one at a time.*SlowDown.*\n.*--resume"):
        service.run(100_000)
    assert service.now < 900


def test_retries_keep_their_number_when_few_calls_are_in_flight():
    scheduler, failed = Service(4, 2, {"gets": 5}, {"gets": 0}).run(2, retries=3)
    assert (failed, scheduler.invocations) == (2, 8)


def test_a_queued_call_is_waited_for_and_not_sent_again(caplog):
    scheduler, failed = Service(6, 2, {"gets": 5}, queue_seconds=700).run(6)
    assert (failed, scheduler.invocations) == (0, 6)
    assert caplog.text.count("quota") == 1
