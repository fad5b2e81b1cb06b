"""Projected time and dollars at 1,000 Lambda workers, for two conversions that terrazarr publishes.

Nothing here runs on AWS, and neither raster is read.
"""

import argparse
import math
import statistics
from collections import Counter
from typing import NamedTuple

from terrazarr_serverless.options import Options
from terrazarr_serverless.plan.budget import Budget
from terrazarr_serverless.plan.capacity import Capacity
from terrazarr_serverless.plan.planner import new_plan
from terrazarr_serverless.plan.prices import Prices
from terrazarr_serverless.plan.spec import make_spec
from terrazarr_serverless.plan.stages import stages_of
from terrazarr_serverless.plan.task_grid import FAN_IN
from terrazarr_serverless.sources.detect import describe
from terrazarr_serverless.storage import Location

from . import rasters, s3
from .common import parser_for, say, table

_LAMBDA = Capacity("aws_lambda", workers=1000, memory_bytes=2**31, seconds=900)
_BILLED_SECONDS = 0.3
"""Of each call, beside its task: Lithops' own requests and its fork."""
_ROUND_SECONDS = 2.0
"""From one task's end to the start of the next on that worker."""
_DRIVER_SECONDS = 30.0
"""Listing, planning, the probe with its cold start, and the commit."""


class Case(NamedTuple):
    name: str
    shape: tuple[int, int]
    kind: str
    chunk: int
    shard: int
    published: str


CASES = (
    Case("WSF-3D Italy", (178_335, 200_599), "sparse", 256, 4096, "314 s"),
    Case("global WSF", (188 * 8192, 490 * 8192), "settled", 512, 8192, "3 h 10 min"),
)


def project(case: Case, server: s3.S3Server, arguments: argparse.Namespace) -> list[object]:
    work, output = arguments.work, Location.parse(f"{s3.BUCKET}/never-written")
    options = Options(chunk_size=case.chunk, shard_size=case.shard, nodata=0)
    whole = rasters.listed_only(work, case.kind, case.shape, case.shard)
    plan = new_plan(make_spec(describe(whole, options), options), output, _LAMBDA)
    maps, window = stages_of(plan.manifest), plan.manifest.parts[0].windows.side

    side = max(2 * window, arguments.side)
    sample = rasters.repeated(work, case.kind, arguments.side, (side, side))
    url = f"{s3.BUCKET}/{sample.name}"
    server.put(sample, url)
    for row in filter(lambda row: row.is_symlink(), (sample / "data/c").iterdir()):
        server.put(row.resolve(), f"{url}/data/c/{row.name}")
    flags = ("--chunk-size", case.chunk, "--shard-size", case.shard, "--nodata", 0)
    flags += ("--window-shards", window // case.shard)
    tasks = s3.tasks_behind_proxy(server, url, s3.DELAY_SECONDS, *flags)
    first = {name: statistics.mean(t[name] for t in tasks["0"]) for name in tasks["0"][0]}
    # A follow-up task of the sample may have had fewer children than a full one has.
    children = len(tasks["0"]) / len(tasks["1"])
    later = {
        name: statistics.mean(t[name] for t in tasks["1"]) * FAN_IN**2 / children for name in first
    }

    counts = Counter(lists=plan.occupancies[0].stored_objects / 1000)
    wall, billed = _DRIVER_SECONDS, 0.0
    for grid in maps:
        each = first if grid.name == "0" else later
        seconds = each["task_seconds"] * arguments.slowdown + _BILLED_SECONDS
        wall += math.ceil(len(grid) / _LAMBDA.workers) * (seconds + _ROUND_SECONDS)
        billed += len(grid) * seconds
        counts.update({name: amount * len(grid) for name, amount in each.items()})
    calls = sum(map(len, maps))
    used = Budget(plan, maps, output, _LAMBDA, options, 1).spent(counts, calls, billed)
    return [
        case.name,
        f"{len(maps[0]):,} of {window}², {calls - len(maps[0]):,} later",
        f"{first['task_seconds']:.2f} s, {first['gets']:.0f} GET, {first['puts']:.0f} PUT",
        f"{wall:.0f} s",
        f"{used['gb_seconds']:,.0f}",
        f"${used['cost_usd']:.2f}",
        case.published,
    ]


def main() -> None:
    parser = parser_for(__doc__)
    add = parser.add_argument
    add("--side", type=int, default=16384, help="of the synthetic samples: a multiple of 8192")
    add("--slowdown", type=float, default=1.5, help="a task's time on Lambda, over its time here")
    arguments = parser.parse_args()
    headings = ["conversion", "tasks", "a task, measured here", "projected time", "GB-seconds"]
    with s3.server(arguments.work) as server:
        rows = (project(case, server, arguments) for case in CASES)
        table([*headings, "projected cost", "terrazarr, as published"], rows)
    say(
        "\nProjections. The windows and tasks are the planner's for 1,000 x86 workers of 2 GiB. A "
        f"task's time and requests are the mean on a synthetic sample, S3 to S3 on {server.kind} "
        "with 30 ms a request. Assumed: every window holds data like the sample's, though both "
        "rasters are mostly sea; the global WSF is uint8, 188×490 shards; a task takes "
        f"{arguments.slowdown:g} times as long on Lambda, plus {_BILLED_SECONDS} s billed; each "
        f"map runs in rounds of 1,000 with {_ROUND_SECONDS:g} s between them; the driver takes "
        f"{_DRIVER_SECONDS:g} s; S3 does not throttle; one region; the prices of {Prices.date}."
    )


if __name__ == "__main__":
    main()
