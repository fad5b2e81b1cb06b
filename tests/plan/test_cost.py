from collections import Counter

import numpy as np
import pytest

from terrazarr_serverless import Refused
from terrazarr_serverless.plan.prices import load_prices
from tests.aws_lambda.cloud import write_geotiff
from tests.harness import cli, convert, plan, write_zarr


@pytest.fixture
def source(tmp_path, s3_server, bucket):
    values = np.random.default_rng(0).random((300, 300))
    return s3_server.put(write_zarr(tmp_path / "in.zarr", values), f"{bucket}/in.zarr")


def expected(source, out, **options):
    return plan(source, out, backend="aws_lambda", **options).budget.expected


def test_dollars_follow_the_price_table(source, bucket, tmp_path):
    usual = expected(source, f"{bucket}/out.zarr")
    assert usual["gb_seconds"] == pytest.approx(2 * usual["task_seconds"], rel=0.01)
    prices = tmp_path / "prices.yaml"
    prices.write_text(
        "date: 2027-01-01\nlambda_gb_second_x86_64: 1\nlambda_per_million_requests: 0\n"
    )
    dear = expected(source, f"{bucket}/out.zarr", prices=prices)
    assert dear["cost_parts_usd"]["compute"] == pytest.approx(dear["gb_seconds"], rel=0.01)
    assert dear["cost_parts_usd"]["requests"] == usual["cost_parts_usd"]["requests"] > 0
    assert dear["prices_date"] == "2027-01-01"
    prices.write_text("lambda_gb_second: 1\n")
    with pytest.raises(Refused, match="names 'lambda_gb_second': use only"):
        expected(source, f"{bucket}/out.zarr", prices=prices)


def test_the_requests_for_a_geotiff_are_those_planned(tmp_path, s3_server, bucket):
    source = s3_server.put(write_geotiff(tmp_path / "in.tif", 3), f"{bucket}/in.tif")
    options = {"chunk_size": 128, "shard_size": 256, "window_shards": 1}
    planned = plan(source, f"{bucket}/out.zarr", **options).budget.expected["requests"]
    used = convert(source, f"{bucket}/out.zarr", **options).usage["requests"]
    assert planned["gets"] == pytest.approx(used["gets"], abs=5)
    assert planned["puts"] == pytest.approx(used["puts"], rel=0.15)


@pytest.mark.parametrize(("workers", "lists_a_second"), [(10, 7), (100, 16), (1000, 16)])
def test_lithops_polling_is_priced(source, bucket, workers, lists_a_second):
    """The rates are those of Lithops' monitor over `benchmarks.fleet`, at 30 ms a request."""
    budget = plan(source, f"{bucket}/out.zarr", backend="aws_lambda", workers=workers).budget
    hour = budget.spent(Counter(), 100 * workers, 3600 * workers)
    assert hour["requests"]["lists"] == pytest.approx(3600 * lists_a_second, rel=0.1)


def test_transfer_between_regions_is_priced(source, bucket, s3_server):
    if s3_server.kind == "minio":
        pytest.skip("MinIO has one region")
    far = bucket.removeprefix("s3://") + "-far"
    where = {"LocationConstraint": "eu-west-1"}
    s3_server.client.create_bucket(Bucket=far, CreateBucketConfiguration=where)
    assert expected(source, f"{bucket}/out.zarr")["cost_parts_usd"]["transfer"] == 0
    transfer = expected(source, f"s3://{far}/out.zarr")["cost_parts_usd"]["transfer"]
    assert transfer == pytest.approx(0.02 * 300 * 300 * 8 / 2**30, rel=0.5)


def test_a_dearer_plan_is_refused_before_anything_is_written(source, bucket, s3_server, tmp_path):
    done = cli("run", "--input", source, "--output", f"{bucket}/out.zarr", "--max-cost", "1e-6")
    assert done.returncode == 2
    assert "more than --max-cost" in done.stderr
    assert not s3_server.get(f"{bucket}/out.zarr", tmp_path / "out").exists()


def test_local_paths_are_free_and_out_of_a_remote_backends_reach(tmp_path):
    source = write_zarr(tmp_path / "in.zarr", np.ones((4, 4)))
    assert plan(source, tmp_path / "out.zarr").budget.expected["cost_usd"] == 0
    with pytest.raises(Refused, match="cannot reach the local path"):
        expected(source, "s3://bucket/out.zarr")


def test_prices_as_people_save_them(tmp_path):
    prices = tmp_path / "prices.json"
    prices.write_text('{\n\t"s3_per_1000_puts":\t6e-3\n}')
    assert load_prices(prices).s3_per_1000_puts == 0.006
    for text, message in {
        "date: 2027-13-01": "cannot be read .month",
        "date: 2027\n```": "line 2: found character",
        "s3_per_1000_puts: yes": "write dollars",
    }.items():
        prices.write_text(text)
        with pytest.raises(Refused, match=message):
            load_prices(prices)
