"""`plan` against `run` on the Lambda stand-in: requests and GB-seconds, on dense data.

The requests are those that reach the S3 server. The GB-seconds are the time for which the
stand-in's sandbox was starting or running a call, as Lambda would bill it.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.aws_lambda.cloud import Cloud, build_zip
from tests.aws_lambda.proof import plan_and_run

from . import rasters, s3
from .common import parser_for, say, table


def rows(cloud: Cloud, source: Path, flags: tuple[object, ...]) -> Iterator[list[str]]:
    url = cloud.s3.put(source, f"{cloud.data}/in.zarr")
    cloud.config["aws_lambda"]["poll_seconds"] = 1
    places = "--input", url, "--output", f"{cloud.data}/out.zarr"
    planned, reported, seen = plan_and_run(cloud, *places, *flags, "--json")
    kinds = ("gets", "puts", "lists")
    figures = {
        kind: [planned["requests"][kind], reported["requests"][kind], seen[kind]] for kind in kinds
    }
    figures["requests"] = [sum(column) for column in zip(*figures.values(), strict=True)]
    figures["GB-seconds"] = [
        planned["gb_seconds"],
        reported["gb_seconds"],
        cloud.function.gb_seconds,
    ]
    for name, values in figures.items():
        yield [name, *(f"{value:,.0f}" for value in values), f"{values[0] / values[2] - 1:+.0%}"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--side", type=int, default=16384)
    arguments = parser.parse_args()
    source = rasters.store(arguments.work, "dense", arguments.side)
    with tempfile.TemporaryDirectory(dir=arguments.work) as scratch:
        build_zip(folder := Path(scratch))
        # One sandbox leaves a core to the server, the proxies and the driver.
        with s3.server(folder) as server, Cloud(server, folder / "task", folder, 1) as cloud:
            headings = ["", "`plan`", "`run` reports", "the stand-in saw", "`plan` is off by"]
            table(headings, rows(cloud, source, rasters.KINDS["dense"].flags))
    say(f"\nDense, {arguments.side}², S3 to S3 on {server.kind}, one sandbox of 2 GiB. Not on AWS.")


if __name__ == "__main__":
    main()
