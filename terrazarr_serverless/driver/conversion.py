"""One conversion from end to end: describe, plan, map by map, commit."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import Fault, Refused, RunFailed
from ..executors.scheduler import Pool, Scheduler, Work
from ..geozarr.documents import Documents
from ..ledger.ledger import STAGED, Ledger
from ..options import Options
from ..plan.budget import Budget
from ..plan.capacity import Capacity
from ..plan.planner import Plan, new_plan, require_memory, resumed_plan
from ..plan.spec import make_spec
from ..plan.stages import Stage, stages_of
from ..points.detect import describe
from ..storage import Location, Meter
from ..worker import run_task
from ..worker.process import modules_for
from ..worker.protocol import Call, Failure
from . import existing, leftovers
from .commit import commit
from .metadata import build_metadata, check_carried

log = logging.getLogger(__name__)

_ALIKE_TO_STOP = 8
"""A map stops when this many tasks have failed in one way, and none has ended otherwise."""


Progress = Callable[[str, int, int], None]
"""Takes a map's name, its finished tasks, and their total."""


@dataclass
class Report:
    """What a run did. Counts of requests are those of the source and the output."""

    output: str
    tasks_run: int = 0
    tasks_skipped: int = 0
    tasks_retried: dict[str, int] = field(default_factory=dict)
    bytes_read: int = 0
    bytes_written: int = 0
    seconds: float = 0.0
    peak_task_memory_bytes: int = 0
    usage: dict[str, Any] = field(default_factory=dict)


class Conversion:
    """Making one reads and decides everything, and writes nothing: that is `plan`."""

    def __init__(self, data: Any, output: Any, options: Options, capacity: Capacity) -> None:
        self._began = time.monotonic()
        self.options, self.capacity = options, capacity
        self.output = Location.parse(output, options.storage_options("output"))
        self._meter = Meter()
        self._source_meter = Meter()
        try:
            self._decide(data)
        except Fault as fault:
            raise Refused(str(fault)) from fault

    def _decide(self, data: Any) -> None:
        spec = make_spec(describe(data, self.options, self._source_meter), self.options)
        check_carried(spec)
        existing.check_location(self.output, spec)
        self._locations = [r.layout.location or self.output for r in spec.read] + [self.output]
        self._locations += spec.source.locations if "xarray" in spec.source.needs else ()
        local = [location.url for location in self._locations if location.scheme == "file"]
        if self.capacity.remote and local:
            raise Refused(
                f"Workers on {self.capacity.backend} cannot reach the local path {local[0]}: "
                "use s3:// URLs, or --backend localhost."
            )
        if self.capacity.remote and spec.source.secret:
            raise Refused(
                f"The lazy object holds {spec.source.secret}, and keys are never sent to remote "
                "workers: open it with a profile or the environment's credentials, call .load() "
                "first, or use the backend localhost."
            )
        self.storage = self.output.open(self._meter)
        self.existing = old = existing.find_existing(self.storage, spec)
        resumed = old.manifest if old and old.is_resumed else None
        self.is_complete = bool(old and old.is_resumed and old.is_complete)
        if resumed:
            self.plan: Plan = resumed_plan(spec, self.output, resumed, self.capacity)
            if not self.is_complete:
                require_memory(self.plan, self.capacity)
        else:
            self.plan = new_plan(spec, self.output, self.capacity)
        self.ledger = Ledger(self.storage, self.plan.manifest.run)
        self.maps = stages_of(self.plan.manifest)
        self.pending = [
            existing.pending_tasks(self.ledger, self.plan, grid) if resumed else grid.wanted
            for grid in self.maps
        ]
        share = 0 if self.is_complete else self.tasks_pending / max(self.tasks_total, 1)
        self.budget = Budget(self.plan, self.maps, self.output, self.capacity, self.options, share)
        for notice in self.plan.notices:
            log.warning(notice)

    @property
    def tasks_total(self) -> int:
        return sum(map(len, self.maps))

    @property
    def tasks_pending(self) -> int:
        return sum(int(np.count_nonzero(pending)) for pending in self.pending)

    def run(self, pool: Pool, progress: Progress | None = None) -> Report:
        self.budget.enforce()
        source = self.plan.spec.source
        if not self.is_complete:
            readers = {raster.layout.reader for raster in self.plan.spec.read}
            schemes = {location.scheme for location in self._locations}
            pool.prepare([*source.needs, *modules_for(readers, schemes)])
        with contextlib.closing(Scheduler(pool, self.options.retries)) as scheduler:
            return self.run_with(scheduler, progress)

    def run_with(self, scheduler: Scheduler, progress: Progress | None = None) -> Report:
        try:
            return self._run(scheduler, progress)
        finally:
            for release in self.plan.spec.source.releases:
                release()

    def _run(self, scheduler: Scheduler, progress: Progress | None) -> Report:
        report = Report(self.output.url)
        used: Counter[str] = Counter()
        if self.is_complete:
            self.ledger.sweep()
        else:
            metadata = self._begin()
            is_resumed = self.existing and self.existing.is_resumed
            for grid, pending in zip(self.maps, self.pending, strict=True):
                found = leftovers.find(self.ledger, grid, pending) if is_resumed else {}
                try:
                    self._run_map(scheduler, grid, pending, report, used, progress)
                finally:
                    leftovers.remove(self.ledger, self.plan, grid, found)
            used["bytes_written"] += commit(
                self.ledger, self.plan.manifest, self.plan.spec, metadata
            )
        for meter in (self._meter, self._source_meter):
            used.update({name: meter.counts[name] for name in ("gets", "puts", "lists")})
        report.tasks_skipped = self.tasks_total - report.tasks_run
        report.tasks_retried = dict(scheduler.retried)
        report.bytes_read, report.bytes_written = used["bytes_read"], used["bytes_written"]
        report.usage = self.budget.spent(used, scheduler.invocations, scheduler.billed_seconds)
        report.seconds = round(time.monotonic() - self._began, 3)
        return report

    def _begin(self) -> Documents:
        plan, old = self.plan, self.existing
        metadata = build_metadata(plan.spec)
        if old and old.is_resumed:
            self.ledger.clear_failures()
        else:
            if old:
                Ledger(self.storage, old.manifest.run).discard(old.manifest)
            try:
                is_first = self.ledger.begin(plan.manifest)
            except Fault as fault:
                raise Refused(str(fault)) from fault
            if not is_first:
                raise existing.started_twice(self.storage)
        if stage := plan.spec.source.stage:
            stage(self.storage, self.ledger.scratch_key(STAGED))
        return metadata

    def _work(self, grid: Stage, number: int) -> Work:
        call = Call(
            output=replace(self.output, options=self.capacity.storage_options(self.output.options)),
            run=self.ledger.run,
            map=grid.name,
            task=number,
            digest=existing.digest_of(self.plan, grid, number),
            input_options=self.capacity.storage_options(self.options.storage_options("input")),
            read_plans=self.plan.read_plans(grid.task(number)),
            threads=self.options.threads_per_worker,
            is_roomy=self.plan.is_roomy,
        )
        is_recorded = functools.partial(self.ledger.has_record, grid.name, number, call.digest)
        return Work(number, asdict(call), is_recorded)

    def _run_map(
        self,
        scheduler: Scheduler,
        grid: Stage,
        pending: np.ndarray,
        report: Report,
        used: Counter[str],
        progress: Progress | None,
    ) -> None:
        total = len(grid)
        done = before = total - int(np.count_nonzero(pending))
        kinds: Counter[str] = Counter()
        first: list[tuple[int, Failure]] = []

        def is_hopeless() -> bool:
            return done == before and len(kinds) == 1 and kinds.total() >= _ALIKE_TO_STOP

        numbers = itertools.takewhile(lambda _: not is_hopeless(), _true_indices(pending))
        if progress:
            progress(grid.name, done, total)
        for work, outcome in scheduler.map(run_task, (self._work(grid, n) for n in numbers)):
            if failure := outcome.failure:
                kinds[failure.kind] += 1
                first = first or [(work.number, failure)]
                self._note_failure(grid, work.number, failure)
                continue
            done += 1
            report.tasks_run += 1
            usage = dict(outcome.usage)
            peak = usage.pop("peak_memory_bytes", 0)
            report.peak_task_memory_bytes = max(report.peak_task_memory_bytes, peak)
            used.update(usage)
            if progress:
                progress(grid.name, done, total)
        if first:
            raise _failed(grid, *first[0], kinds.total(), total - done - kinds.total())

    def _note_failure(self, grid: Stage, number: int, failure: Failure) -> None:
        message = f"{grid.task(number)}: {failure.message}"
        log.debug(f"{message}\n{failure.trace}")
        if failure.kind == "replaced":
            raise RunFailed(failure.message)
        # The error that ends the run says the same, so a note that cannot be left is no loss.
        with contextlib.suppress(Fault):
            self.ledger.write_failure(grid.name, number, message)


def _true_indices(flags: np.ndarray, step: int = 2**16) -> Iterator[int]:
    for start in range(0, len(flags), step):
        yield from (start + np.flatnonzero(flags[start : start + step])).tolist()


def _failed(grid: Stage, number: int, failure: Failure, failed: int, untried: int) -> RunFailed:
    others = f" {failed - 1} more failed, which `status` lists." if failed > 1 else ""
    if untried:
        others += f" As they failed alike, {untried} were not tried."
    task = str(grid.task(number))
    return RunFailed(
        f"T{task[1:]} failed: {failure.message}\n"
        f"Finished tasks are kept: continue with --resume.{others}"
    )
