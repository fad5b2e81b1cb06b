"""A source that is re-tiled first gives the bytes of one that is not."""

from pathlib import Path

import numpy as np
import pytest

from terrazarr_serverless import RunFailed
from tests.harness import InProcess, convert, plan, store_bytes, write_zarr

OPTIONS = {"chunk_size": 8, "shard_size": 16, "window_shards": 1, "nodata": 0}


@pytest.mark.parametrize("chunks", [(1, 3, 70), (4, 21, 21), (2, 40, 1)])
def test_same_bytes_from_one_read_of_the_source(tmp_path, chunks):
    values = np.random.default_rng(0).integers(0, 9, (4, 40, 70)).astype("int16")
    values[:, 21:] = 0
    neat = write_zarr(tmp_path / "neat.zarr", values, chunks=(1, 16, 16), south_up=True)
    awkward = write_zarr(tmp_path / "awkward.zarr", values, chunks=chunks, south_up=True)
    convert(neat, tmp_path / "a.zarr", **OPTIONS)

    conversion = plan(awkward, tmp_path / "b.zarr", **OPTIONS)
    report = conversion.run_with(InProcess())

    assert conversion.plan.stages[0].name == "retile"
    assert report.bytes_read == sum(f.stat().st_size for f in Path(awkward).glob("data/c/*/*/*"))
    assert store_bytes(tmp_path / "b.zarr") == store_bytes(tmp_path / "a.zarr")
    assert not (tmp_path / "b.zarr/_terrazarr/scratch").exists()


def test_it_resumes_and_notices_lost_scratch(tmp_path):
    source = write_zarr(tmp_path / "in.zarr", np.ones((20, 70), "uint8"), chunks=(1, 70))
    out = tmp_path / "out.zarr"

    def stop_at_the_windows(step):
        if step.title == "Converting windows":
            raise KeyboardInterrupt

    def interrupt(**mode):
        with pytest.raises(KeyboardInterrupt):
            plan(source, out, **OPTIONS, **mode).run_with(InProcess(), stop_at_the_windows)
        (slab,) = out.glob("_terrazarr/scratch/*/retile/*")
        return slab

    interrupt().unlink()
    slab = interrupt(resume=True)
    whole = slab.read_bytes()
    slab.write_bytes(whole[:-1])
    with pytest.raises(RunFailed, match="gone or damaged"):
        convert(source, out, **OPTIONS, resume=True)
    slab.write_bytes(whole)
    report = convert(source, out, **OPTIONS, resume=True)
    assert (report.tasks_run > 0, report.bytes_read) == (True, 0)
