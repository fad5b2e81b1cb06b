"""A signal to one local worker costs a retry."""

import contextlib
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from terrazarr_serverless.executors.scheduler import Scheduler, Work
from terrazarr_serverless.executors.session import workers
from terrazarr_serverless.options import Options


def signalled_once(call):
    """Lithops runs a task in the child of the process that reports on it."""
    mark = Path(call["mark"])
    if not mark.exists():
        mark.touch()
        os.kill(os.getppid() if call["whom"] == "parent" else os.getpid(), call["signal"])
        time.sleep(0.2)
    return {"usage": {}}


@pytest.fixture(scope="module")
def pool():
    with workers(Options(workers=4)) as running:
        running.prepare([])
        yield running


def retries_after(pool, folder, signals):
    calls = [{"whom": whom, "signal": int(n)} for n in signals for whom in ("parent", "task")]
    works = (Work(n, call | {"mark": str(folder / str(n))}) for n, call in enumerate(calls))
    watchdog = threading.Timer(120, pool.cancelled.set)
    watchdog.start()
    try:
        with contextlib.closing(Scheduler(pool, 1)) as scheduler:
            ended = list(scheduler.map(signalled_once, works))
    finally:
        watchdog.cancel()
    assert [(work.attempts, outcome.failure) for work, outcome in ended] == [(2, None)] * len(calls)
    return scheduler.retried


def test_a_signal_that_ends_a_worker(pool, tmp_path):
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL)
    # The kernel kills for memory with SIGKILL too.
    assert retries_after(pool, tmp_path, signals) == {"killed": 7, "memory": 1}


def test_a_signal_that_stops_a_worker(pool, tmp_path):
    assert retries_after(pool, tmp_path, [signal.SIGSTOP]) == {"killed": 2}
