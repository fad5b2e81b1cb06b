"""`run`: convert a raster, or a list of them."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from ..errors import Refused
from ..executors.session import workers
from ..options import Options
from .common import (
    Command,
    given_options,
    json_option,
    print_json,
    reporting,
    say,
    size_text,
    with_options,
)
from .progress import progress

if TYPE_CHECKING:
    from ..driver.conversion import Report


def with_locations(function: Command) -> Command:
    """--input and --output, or --jobs."""
    source = "A zarr store, GeoTIFF, NetCDF file or mosaic: a path, s3:// or https://."
    jobs = "A CSV or JSON Lines file of inputs, outputs and options, in place of the two above."
    for option in (
        click.option("--jobs", metavar="FILE", help=jobs),
        click.option("--output", "-o", metavar="OUT", help="The pyramid: a path or s3://."),
        click.option("--input", "-i", "source", metavar="IN", help=source),
    ):
        function = option(function)
    return function


def check_locations(source: str | None, output: str | None, jobs: str | None) -> None:
    if (source, output) != (None, None) if jobs else None in (source, output):
        raise Refused("Give both --input and --output, or --jobs alone.")


@click.command("run")
@with_locations
@with_options()
@json_option
@reporting
def command(source: str, output: str, jobs: str | None, as_json: bool, **_: Any) -> None:
    """Convert a raster to a pyramid."""
    check_locations(source, output, jobs)
    if jobs:
        from .jobs import run_jobs

        run_jobs(jobs, given_options(), as_json)
    else:
        print_report(convert(source, output, Options.of(given_options())), as_json)


def convert(source: Any, output: str, options: Options) -> Report:
    with workers(options) as pool:
        from ..driver.conversion import Conversion

        conversion = Conversion(source, output, options, pool.backend.capacity)
        with progress() as show:
            return conversion.run(pool, show)


def run_facts(report: Report) -> dict[str, Any]:
    fields = asdict(report)
    return {**fields.pop("usage"), **fields}


def print_report(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(run_facts(report))
        return
    if not report.bytes_written:
        say(f"{report.output} is already complete.")
        return
    skipped = f", {report.tasks_skipped} done before" if report.tasks_skipped else ""
    retried = f", {again} retried" if (again := sum(report.tasks_retried.values())) else ""
    say(f"Wrote {report.output} in {report.seconds:.1f} s.")
    say(
        f"{report.tasks_run} tasks run{skipped}{retried}; {size_text(report.bytes_read)} read, "
        f"{size_text(report.bytes_written)} written."
    )
    if report.usage["cost_usd"]:
        say(f"Used {usage_text(report.usage)}.")


def usage_text(usage: dict[str, Any]) -> str:
    requests = ", ".join(f"{n:,} {name[:-1].upper()}" for name, n in usage["requests"].items())
    time = f", {usage['gb_seconds']:,.0f} GB-seconds" if usage["gb_seconds"] else ""
    dollars = f"{usage['cost_usd']:,.2f}" if usage["cost_usd"] >= 1 else f"{usage['cost_usd']:.4f}"
    return f"{requests}{time}: about ${dollars} at the prices of {usage['prices_date']}"
