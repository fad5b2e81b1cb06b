"""A ledger written by a release resumes in every later one.

`format-N.zip` is a bucket as that format's first release left it: `in.zarr`, and `out.zarr`
stopped after one task of map 1. It is on S3 because an ETag, unlike a file's time, survives a
copy. Never make one anew: add the next.
"""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import zarr

from terrazarr_serverless.inspect.audit import verify
from terrazarr_serverless.storage import Location
from tests import reference
from tests.harness import convert, level, root_attrs

OPTIONS = {"chunk_size": 4, "shard_size": 8, "nodata": 0}


@pytest.mark.parametrize("number", [1])
def test_an_unfinished_run_resumes_from_s3(number, tmp_path, s3_server, bucket):
    name = f"format-{number}"
    with zipfile.ZipFile(Path(__file__).with_name(f"{name}.zip")) as archive:
        archive.extractall(tmp_path / name)
    s3_server.client.create_bucket(Bucket=name)
    url = s3_server.put(tmp_path / name, f"s3://{name}/kept")

    report = convert(f"{url}/in.zarr", f"{url}/out.zarr", **OPTIONS, resume=True)

    assert (report.tasks_skipped, report.tasks_run) == (11, 2)
    assert verify(Location.parse(f"{url}/out.zarr"))["ok"]
    values = zarr.open_array(tmp_path / name / "in.zarr/data")[...]
    out = s3_server.get(f"{url}/out.zarr", tmp_path / "out.zarr")
    for index, shape in enumerate(reference.level_shapes(*values.shape, 4)):
        expected = reference.overview(values, index, shape, nodata=0)
        np.testing.assert_array_equal(level(out, index), expected)
    assert root_attrs(out)["terrazarr:stats"]["data"]["count"] == np.count_nonzero(values)
