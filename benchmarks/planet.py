"""The driver at a planet's scale: a plan for a million shards, and 100,000 tasks.

The tasks go through the real conversion, scheduler, ledger and Lithops executor, to the 1,000
simulated workers of `benchmarks.fleet`.
"""

import argparse
import contextlib
import itertools
import math
import multiprocessing
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil

from terrazarr_serverless.driver.conversion import Conversion
from terrazarr_serverless.driver.execution import Step
from terrazarr_serverless.errors import RunFailed
from terrazarr_serverless.executors.pool import Pool
from terrazarr_serverless.options import Options
from terrazarr_serverless.plan.stages import WINDOWS
from terrazarr_serverless.storage import Location

from . import rasters, s3
from .common import OURS, RECORDS, mib, ours, ours_once, parser_for, table
from .fleet import Fleet
from .measure import measure

_SHARD = 4096
_WORKERS = 1000
_SETTLING_SECONDS = 20
"""Until the calls of the first, single job have given way to those of many small ones."""

Row = tuple[str, str]


def _source(work: Path, shards: int) -> Path:
    """A square of at least so many shards, with one stored object under each."""
    side = _SHARD * math.ceil(math.sqrt(shards))
    return rasters.listed_only(work, "dense", (side, side), _SHARD)


def _listing(url: object, splits: tuple[str, ...] = ()) -> tuple[int, float]:
    storage, start = Location.parse(str(url)).open(), time.perf_counter()
    return sum(1 for _ in storage.scan("", splits)), time.perf_counter() - start


def planning(arguments: argparse.Namespace) -> Iterator[Row]:
    source = _source(arguments.work, arguments.shards)
    objects, listing = _listing(source / "data/c")
    measured, plan = ours_once("plan", source, "--workers", _WORKERS, "--memory-limit", "2GiB")
    yield f"`plan`, {objects:,} shards, {plan['tasks']:,} tasks", f"{measured.seconds:.1f} s"
    yield "… apart from listing", f"{measured.seconds - listing:.1f} s"
    yield "… peak memory", mib(measured.memory_bytes)
    yield "listing, local and cached", f"{objects / listing:,.0f} objects/s"


def listing_on_s3(arguments: argparse.Namespace) -> Iterator[Row]:
    keys = [f"{number:09d}" for number in range(arguments.s3_objects)]
    with s3.server(arguments.work) as server:
        storage = Location.parse(s3.BUCKET).open()
        storage.each(lambda key: storage.write(key, b""), keys)
        objects, seconds = _listing(s3.BUCKET, tuple(keys[::1000]))
    yield f"listing, {server.kind} on this machine", f"{objects / seconds:,.0f} objects/s"


@contextlib.contextmanager
def _simulated(source: Path, output: Path, fleet: Fleet) -> Iterator[tuple[Conversion, Pool]]:
    # The planner is told of local workers, as it lets no others write to a local ledger.
    local = replace(fleet.capacity, backend="localhost")
    conversion = Conversion(source, output, Options(window_shards=1), local)
    fleet.serve(conversion)
    with contextlib.closing(fleet):
        yield conversion, Pool(fleet)


def busy_share(source: Path, output: Path, seconds: float) -> list[Row]:
    """In real time, since the driver's own work cannot be sped up with the clock."""
    fleet, samples = Fleet(_WORKERS, 30, s3.DELAY_SECONDS), []

    def watch(pool: Pool) -> None:
        while not fleet.running:
            time.sleep(0.1)
        time.sleep(_SETTLING_SECONDS)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            samples.append((fleet.running, fleet.lists))
            time.sleep(0.1)
        pool.cancelled.set()

    with _simulated(source, output, fleet) as (conversion, pool):
        threading.Thread(target=watch, args=[pool], daemon=True).start()
        try:
            conversion.run(pool)
        except RunFailed:
            if not pool.cancelled.is_set():
                raise
    running, lists = zip(*samples, strict=True)
    return [
        (
            f"workers busy with tasks of 15 to 45 s, over {seconds:g} s",
            f"{statistics.mean(running) / _WORKERS:.1%}",
        ),
        ("… most at once", f"{fleet.most_running:,} of {_WORKERS:,}"),
        ("… Lithops' LIST requests", f"{(lists[-1] - lists[0]) / seconds:.0f} a second"),
    ]


def flat_out(source: Path, output: Path) -> list[Row]:
    """With tasks and requests that take no time, the driver alone sets the pace."""
    fleet, process = Fleet(_WORKERS, 0, 0), psutil.Process()
    fleet.poll_seconds /= 5
    marks: list[tuple[int, float, int]] = []

    def mark(step: Step) -> None:
        if step.title == WINDOWS.title and step.done >= len(marks) * step.total // 5:
            marks.append((step.done, time.process_time(), process.memory_info().rss))

    with _simulated(source, output, fleet) as (conversion, pool):
        report = conversion.run(pool, mark)
    costs = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(marks)]
    return [
        (f"{report.tasks_run:,} tasks that take no time", f"{report.seconds:.0f} s"),
        (
            "… CPU a task by fifths, stand-ins included",
            ", ".join(f"{1000 * cost:.2f}" for cost in costs) + " ms",
        ),
        ("… memory after each fifth", ", ".join(mib(memory) for *_, memory in marks[1:])),
    ]


def afterwards(source: Path, output: Path) -> Iterator[Row]:
    """Both list the whole ledger, whether or not the run is finished."""
    records = sum(file.is_file() for file in (output / RECORDS).rglob("*"))
    yield (
        f"`status`, {records:,} local records",
        f"{measure(*OURS, 'status', output).seconds:.1f} s",
    )
    measured, report = ours("run", source, output, "--resume")
    yield f"`run --resume`, skipping {report['tasks_skipped']:,}", f"{measured.seconds:.1f} s"


def rows(arguments: argparse.Namespace) -> Iterator[Row]:
    parts, source = arguments.parts, _source(arguments.work, arguments.tasks)
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(dir=arguments.work) as scratch,
        ProcessPoolExecutor(2, spawn, max_tasks_per_child=1) as processes,
    ):
        # It mostly waits, so it runs beside the other parts.
        paced = "busy" in parts and processes.submit(
            busy_share, source, Path(scratch, "paced.zarr"), arguments.seconds
        )
        if "plan" in parts:
            yield from planning(arguments)
        if "tasks" in parts:
            output = Path(scratch, "out.zarr")
            yield from processes.submit(flat_out, source, output).result()
            yield from afterwards(source, output)
        if paced:
            yield from paced.result()
    if "s3" in parts:
        yield from listing_on_s3(arguments)


def main() -> None:
    parser = parser_for(__doc__)
    add, parts = parser.add_argument, ["plan", "tasks", "busy", "s3"]
    add("--shards", type=int, default=1_000_000)
    add("--tasks", type=int, default=100_000, help="at least 5,000 for the part `busy`")
    add("--seconds", type=float, default=60, help="how long the workers are watched")
    add("--s3-objects", type=int, default=4000)
    add("--parts", nargs="+", choices=parts, default=parts)
    table(["", "measured"], rows(parser.parse_args()))


if __name__ == "__main__":
    main()
