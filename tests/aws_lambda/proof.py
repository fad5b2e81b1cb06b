"""Converts one raster on the stand-in and on localhost, for the demo and the tests to compare."""

import itertools
import json
from collections import Counter

from tests.aws_lambda import faults
from tests.aws_lambda.cloud import SMALL_SHARDS, write_geotiff
from tests.aws_lambda.s3_proxy import refuse


def succeed(done):
    """The JSON that a command printed."""
    if done.returncode:
        raise RuntimeError(f"The command ended with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout)


def plan_and_run(cloud, *arguments):
    """What each reports, and the requests of the run's driver and workers as S3 saw them."""
    planned = succeed(cloud.cli("plan", *arguments))
    cloud.function.s3_log.clear()
    reported = succeed(cloud.cli("run", *arguments))
    return planned, reported, Counter(kind for kind, _ in cloud.function.s3_log)


class Conversion:
    def __init__(self, cloud, windows):
        self.cloud = cloud
        self.file = write_geotiff(cloud.folder / "terrain.tif", windows)
        self.source = cloud.s3.put(self.file, f"{cloud.data}/terrain.tif")
        self.output = f"{cloud.data}/pyramid.zarr"

    @property
    def arguments(self):
        return ("--input", self.source, "--output", self.output, *SMALL_SHARDS, "--json")

    def plan_and_run(self):
        return plan_and_run(self.cloud, *self.arguments)

    def spoil_every_fifth(self):
        # A killed worker is noticed only after the first time, a lost event after the second.
        self.cloud.function.seconds = 25
        self.cloud.config["aws_lambda"]["start_seconds"] = 6
        self.cloud.function.schedule = faults.every_fifth
        requests = itertools.count(1)
        self.cloud.driver_proxy.intercept = lambda request: (
            next(requests) % 50 == 0 and refuse(request, 503, "SlowDown")
        )

    def remote_objects(self):
        return _objects(self.cloud.s3.get(self.output, self.cloud.folder / "remote.zarr"))

    def local_objects(self):
        """Those of a run on localhost, with windows of its own choice."""
        output = self.cloud.folder / "local.zarr"
        places = ("--input", self.file, "--output", output)
        succeed(self.cloud.cli("run", *places, *SMALL_SHARDS[:4], "--json", configured=False))
        return _objects(output)


def _objects(store):
    """The shards and the coordinates' chunks, by key."""
    return {path.relative_to(store).as_posix(): path.read_bytes()
            for path in store.glob("[0-9]*/*/c/**/*") if path.is_file()}  # fmt: skip
