"""`doctor`."""

from __future__ import annotations

import sys

import click

from ..options import Options
from .common import given_options, json_option, print_json, reporting, say, with_options


@click.command("doctor")
@click.option("--input", "source", metavar="URL", help="Also try to read this source.")
@click.option("--output", metavar="URL", help="Also try to write one small object here.")
@with_options("backend", "config", "s3_profile", "input_options", "output_options")
@json_option
@reporting
def command(source: str | None, output: str | None, as_json: bool, **_: object) -> None:
    """Check credentials, buckets, regions, workers and versions, with a remedy for each failure.

    It starts up to three short calls in a worker. Exit status: 2 if a check fails.
    """
    from ..deploy.doctor import examine

    checks = []
    for check in examine(Options.of(given_options()), source, output):
        checks.append(check)
        if not as_json:
            say(f"{check.state:8} {check.name:14} {check.detail}")
    healthy = all(check.state != "failed" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": checks})
    if not healthy:
        sys.exit(2)
