"""What 30 ms on each S3 request adds to a task, by the times in the ledger's records."""

import statistics
from collections.abc import Iterator

from . import rasters, s3
from .common import parser_for, say, table


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--side", type=int, default=8192)
    parser.add_argument("--kinds", nargs="+", choices=rasters.KINDS, default=["dense"])
    parser.add_argument("--window-shards", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()

    def rows(server: s3.S3Server, kind: str) -> Iterator[list[object]]:
        source = rasters.store(arguments.work, kind, arguments.side)
        url = server.put(source, f"{s3.BUCKET}/{source.name}")
        for shards in arguments.window_shards:
            flags = ("--window-shards", shards, *rasters.KINDS[kind].flags)
            runs = [s3.tasks_behind_proxy(server, url, d, *flags) for d in (0, s3.DELAY_SECONDS)]
            near, far = (statistics.mean(t["task_seconds"] for t in run["0"]) for run in runs)
            requests = statistics.mean(task["gets"] + task["puts"] for task in runs[1]["0"])
            times = f"{near:.2f} s", f"{far:.2f} s", f"{far / near:.2f}"
            yield [kind, f"{shards}×{shards}", len(runs[1]["0"]), f"{requests:.0f}", *times]

    with s3.server(arguments.work) as server:
        table(
            ["raster", "window, shards", "tasks", "requests a task", "no delay", "30 ms", "ratio"],
            (row for kind in arguments.kinds for row in rows(server, kind)),
        )
    say(f"\nMean time of a window's task, S3 to S3 on {server.kind}, both through the proxy.")


if __name__ == "__main__":
    main()
