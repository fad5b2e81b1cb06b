"""What the jobs of one command share: the workers, their trial and spare executors."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..errors import Refused, RunFailed
from .base import Backend
from .pace import Pace

if TYPE_CHECKING:
    from lithops import FunctionExecutor


class Pool:
    """The workers of a backend, shared by the jobs that run side by side."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.pace = Pace(backend.capacity.workers + backend.queued)
        self.cancelled = threading.Event()
        self._preparing, self._lending = threading.Lock(), threading.Lock()
        self._passed: list[frozenset[str]] = []
        self._refused: dict[frozenset[str], str] = {}
        self._spare: list[tuple[FunctionExecutor, int]] | None = None

    def take_slot(self) -> bool:
        """Claim a worker for one call, if one is free and the pace allows it."""
        return self.pace.take()

    def free_slots(self, slots: int) -> None:
        self.pace.give_back(slots)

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
