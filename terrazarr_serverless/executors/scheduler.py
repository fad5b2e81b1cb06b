"""Keeps workers busy through Lithops: bounded calls in flight, deadlines and retries."""

from __future__ import annotations

import contextlib
import heapq
import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import Fault, Refused, RunFailed, one_line
from ..model import jsonio
from ..worker.protocol import Failure, Outcome
from . import Backend

if TYPE_CHECKING:
    from lithops import FunctionExecutor
    from lithops.future import ResponseFuture

log = logging.getLogger(__name__)

Function = Callable[[dict[str, Any]], dict[str, Any]]

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30.0
_GRACE_SECONDS = 10.0


@dataclass
class Work:
    number: int
    call: dict[str, Any]
    is_recorded: Callable[[], bool] = lambda: False
    """Asks the ledger, which knows of a task that finished though its answer was lost."""
    attempts: int = 0


@dataclass
class _Flight:
    work: Work
    future: ResponseFuture
    executor: FunctionExecutor
    deadline: float
    started: bool = False


class Pool:
    """The workers of a backend, shared by the jobs that run side by side."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.slots = threading.Semaphore(backend.capacity.workers + backend.queued)
        self.cancelled = threading.Event()
        self._preparing, self._lending = threading.Lock(), threading.Lock()
        self._passed: list[frozenset[str]] = []
        self._refused: dict[frozenset[str], str] = {}
        self._spare: list[tuple[FunctionExecutor, int]] | None = None

    def raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise RunFailed("Interrupted. Finished tasks are kept: continue with --resume.")

    def prepare(self, modules: Sequence[str]) -> None:
        """Jobs share a trial of the workers that covers their modules, and its refusal."""
        needs = frozenset(modules)
        with self._preparing:
            self.raise_if_cancelled()
            if any(needs <= tried for tried in self._passed):
                return
            if needs in self._refused:
                raise Refused(self._refused[needs])
            try:
                self.backend.prepare(modules)
            except Refused as refusal:
                self._refused[needs] = str(refusal)
                raise
            self._passed.append(needs)

    @contextlib.contextmanager
    def reusing_executors(self) -> Iterator[None]:
        """Meanwhile a job leaves its executor to the next: making one costs several requests."""
        self._spare = []
        try:
            yield
        finally:
            with self._lending:
                spare, self._spare = self._spare, None
            for executor, _ in spare:
                self.backend.release(executor)

    def lend(self, calls: int) -> tuple[FunctionExecutor, int]:
        """An executor with room for `calls`, and the number that it has taken so far."""
        with self._lending:
            if self._spare and self._spare[-1][1] + calls <= self.backend.wave:
                return self._spare.pop()
        return self.backend.executor(), 0

    def take_back(self, executor: FunctionExecutor, taken: int) -> None:
        with self._lending:
            if self._spare is not None and taken < self.backend.wave // 2:
                self._spare.append((executor, taken))
                return
        self.backend.release(executor)


class Scheduler:
    """Runs one job's maps, one at a time and from one thread."""

    def __init__(self, pool: Pool, retries: int) -> None:
        self._pool, self._backend, self._retries = pool, pool.backend, retries
        self._flights: list[_Flight] = []
        self._waiting: list[tuple[float, int, Work]] = []
        self._current: FunctionExecutor | None = None
        self._taken = self._slots = 0
        self._live: Counter[FunctionExecutor] = Counter()
        self.invocations = 0
        self.retried: Counter[str] = Counter()
        """Attempts that were made again, by the kind of their fault."""
        self.billed_seconds = 0.0

    def map(
        self, function: Function, works: Iterator[Work]
    ) -> Generator[tuple[Work, Outcome], None, None]:
        """Yields each work's last outcome. `works` is drawn from only as workers come free."""
        upcoming = next(works, None)
        while upcoming or self._waiting or self._flights:
            batch: list[Work] = []
            now = time.monotonic()
            if self._has_room():
                while len(batch) < self._backend.batch:
                    is_due = bool(self._waiting) and self._waiting[0][0] <= now
                    if not (is_due or upcoming) or not self._pool.slots.acquire(blocking=False):
                        break
                    self._slots += 1
                    if is_due:
                        batch.append(heapq.heappop(self._waiting)[2])
                    elif upcoming:
                        batch.append(upcoming)
                        upcoming = next(works, None)
            ended = self._submit(function, batch) if batch else []
            ended += self._landed()
            for work, outcome in ended:
                if settled := self._settle(work, outcome):
                    yield work, settled
            pause = 0 if ended or batch else min(self._backend.poll_seconds / 2, 0.1)
            self._pool.cancelled.wait(pause)
            self._pool.raise_if_cancelled()

    def _free(self, slots: int) -> None:
        if slots:
            self._slots -= slots
            self._pool.slots.release(slots)

    def _has_room(self) -> bool:
        """Each Lithops job is polled on its own, so a few large ones beat many small ones."""
        workers = self._backend.capacity.workers + self._backend.queued
        least = min(max(self._backend.least_batch, workers // 50), workers)
        return workers - len(self._flights) >= least

    def _submit(self, function: Function, batch: list[Work]) -> list[tuple[Work, Outcome]]:
        """Returns the works that could not be sent."""
        for work in batch:
            work.attempts += 1
        try:
            executor = self._executor(len(batch))
            futures = executor.map(
                function,
                [(work.call,) for work in batch],
                chunksize=1,
                include_modules=None,
                timeout=int(self._backend.capacity.seconds),
            )
        except RunFailed:
            raise
        except Exception as error:  # noqa: BLE001 - Lithops raises the bare class
            self._free(len(batch))
            self._retire()  # Its invoker stops at the first error.
            return [(work, Outcome(failure=_not_invoked(error))) for work in batch]
        # The executor would keep every future, and with it every call's status.
        executor.futures.clear()
        deadline = time.monotonic() + self._backend.start_seconds
        for work, future in zip(batch, futures, strict=True):
            self._flights.append(_Flight(work, future, executor, deadline))
        self._live[executor] += len(batch)
        self.invocations += len(batch)
        return []

    def _executor(self, calls: int) -> FunctionExecutor:
        """An executor's bookkeeping grows with its calls, so each takes only one wave."""
        if self._taken + calls > self._backend.wave:
            self._retire()
        if self._current is None:
            self._current, self._taken = self._pool.lend(calls)
            self._live[self._current] = 0
        self._taken += calls
        return self._current

    def _retire(self) -> None:
        self._current = None
        self._release_idle()

    def _release_idle(self) -> None:
        for executor in [e for e, n in self._live.items() if not n and e is not self._current]:
            del self._live[executor]
            self._backend.release(executor)

    def _landed(self) -> list[tuple[Work, Outcome]]:
        now, ended, flying = time.monotonic(), [], []
        done: dict[FunctionExecutor, list[ResponseFuture]] = {}
        for flight in self._flights:
            if (outcome := self._outcome(flight, now)) is None:
                flying.append(flight)
            else:
                ended.append((flight.work, outcome))
                done.setdefault(flight.executor, []).append(flight.future)
        self._flights = flying
        for executor, futures in done.items():
            executor.job_monitor.remove(futures)
            self._live[executor] -= len(futures)
            self._free(len(futures))
        self._release_idle()
        return ended

    def _outcome(self, flight: _Flight, now: float) -> Outcome | None:
        future = flight.future
        if future.ready or future.success or future.done:
            return self._answer(flight)
        if future.running and not flight.started:
            flight.started = True
            flight.deadline = now + self._backend.capacity.seconds + _GRACE_SECONDS
        if now > flight.deadline or self._backend.is_lost(future):
            return Outcome(failure=_TIMED_OUT if flight.started else _LOST)
        return None

    def _answer(self, flight: _Flight) -> Outcome:
        future = flight.future
        # Lithops would append the worker's log to two files of its own, for ever.
        (future._call_status or {}).pop("logs", None)
        try:
            answer = future.result(False, flight.executor.internal_storage)
        except Exception as error:  # noqa: BLE001 - Lithops raises the bare class
            return Outcome(failure=_not_invoked(error))
        self.billed_seconds += future.stats.get("worker_exec_time", 0)
        if not future.error:
            return jsonio.load(Outcome, answer) if answer else Outcome(failure=_LOST)
        raised = future._exception[1]
        if isinstance(raised, TimeoutError):
            return Outcome(failure=_TIMED_OUT)
        recurs = isinstance(raised, MemoryError | ImportError)
        return Outcome(failure=Failure.of(raised) if recurs else _not_invoked(raised))

    def _settle(self, work: Work, outcome: Outcome) -> Outcome | None:
        """The work's last outcome, or None if it will be tried again."""
        if (failure := outcome.failure) is None:
            return outcome
        try:
            if work.is_recorded():
                return Outcome()
        except Fault as fault:
            log.debug(f"The ledger could not be asked about task {work.number}: {fault}")
        # A worker killed by chance looks like one killed for its memory, so it gets one more try.
        allowed = 1 if failure.kind == "memory" else 0 if failure.recurs else self._retries
        if work.attempts > min(allowed, self._retries):
            return outcome
        log.debug(f"Task {work.number} will be tried again: {failure.message}")
        self.retried[failure.kind] += 1
        pause = min(_FIRST_PAUSE_SECONDS * 2 ** (work.attempts - 1), _LONGEST_PAUSE_SECONDS)
        due = time.monotonic() + pause * random.uniform(0.5, 1.5)
        heapq.heappush(self._waiting, (due, work.number, work))
        return None

    def close(self) -> None:
        self._free(self._slots)
        if self._current is not None and not self._live[self._current]:
            del self._live[self._current]
            self._pool.take_back(self._current, self._taken)
        self._flights, self._waiting = [], []
        self._live = Counter(dict.fromkeys(self._live, 0))
        self._retire()


def _not_invoked(error: BaseException) -> Failure:
    message = (
        f"The call did not go through ({one_line(error)}): try fewer --workers, and see what "
        "`terrazarr-serverless doctor` says."
    )
    return Failure("invocation", message, recurs=False)


_LOST = Failure(
    "lost",
    "The call was accepted and never started: check the backend's concurrency and quota, or use "
    "fewer --workers.",
    recurs=False,
)
_TIMED_OUT = Failure(
    "timeout",
    "The worker did not finish in its time limit, or died on the way, as it does when memory "
    "runs out: give it more time or memory, or start anew with a smaller --window-shards.",
    recurs=False,
)
