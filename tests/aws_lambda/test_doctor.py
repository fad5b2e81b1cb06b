"""`doctor` names what is wrong, and its remedy."""

import json

import pytest

from terrazarr_serverless.deploy.doctor import examine
from terrazarr_serverless.options import Options
from tests.aws_lambda import faults
from tests.aws_lambda.cloud import write_geotiff
from tests.aws_lambda.s3_proxy import refuse


def until(name, cloud, source=None, output=None):
    """The check of that name. Those after it are not made."""
    checks = examine(Options(config=cloud.config), source, output)
    try:
        return next(check for check in checks if check.name == name)
    finally:
        checks.close()


@pytest.mark.parametrize(
    ("settings", "name", "state", "remedy"),
    [
        ({}, "events", "ok", "60 s"),
        ({"reserved": None, "unreserved": 10}, "concurrency", "warning", "higher Lambda quota"),
        ({"reserved": 0}, "function", "failed", "reserve some"),
        ({"states": ["Inactive"]}, "function", "warning", "inactive"),
        ({"event_settings": None}, "events", "warning", "retries to 0"),
        ({"denies": ("event-invoke-config",)}, "events", "warning", "GetFunctionEventInvokeConfig"),
        (
            {"reserved": None, "denies": ("account-settings",)},
            "function",
            "failed",
            "driver policy",
        ),
        ({"denies": ("invocations",)}, "versions", "failed", "driver policy"),
    ],
)
def test_the_function(idle_cloud, settings, name, state, remedy):
    vars(idle_cloud.function).update(settings)
    check = until(name, idle_cloud)
    assert (check.state, remedy in check.detail) == (state, True), check


def test_no_credentials(idle_cloud, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    check = until("credentials", idle_cloud)
    assert check.state == "failed" and "AWS_PROFILE" in check.detail


def test_credentials_of_another_account(idle_cloud):
    idle_cloud.config["aws"]["account_id"] = "999999999999"
    assert "workers in 999999999999" in until("credentials", idle_cloud).detail


def test_buckets_and_regions(idle_cloud):
    idle_cloud.config["aws_s3"]["storage_bucket"] = "absent-bucket"
    assert until("work bucket", idle_cloud).state == "failed"
    far = f"{idle_cloud.work_bucket}-far"
    place = {"LocationConstraint": "eu-west-1"}
    idle_cloud.s3.client.create_bucket(Bucket=far, CreateBucketConfiguration=place)
    check = until("output", idle_cloud, output=f"s3://{far}/out.zarr")
    assert check.state == "warning" and "deploy in eu-west-1" in check.detail
    assert idle_cloud.keys(f"s3://{far}") == []
    assert "nothing at" in until("input", idle_cloud, source=f"s3://{far}/in.tif").detail
    assert "local path" in until("input", idle_cloud, source="in.tif").detail
    assert "--backend localhost" in until("output", idle_cloud, output="gs://a/b.zarr").detail


def test_an_absent_key_that_is_denied_is_found_out(idle_cloud):
    idle_cloud.function.reserved = 0
    idle_cloud.s3.client.put_object(Bucket=idle_cloud.data[5:], Key="in/zarr.json", Body=b"{}")
    assert until("input", idle_cloud, source=f"{idle_cloud.data}/in").state == "ok"
    idle_cloud.driver_proxy.intercept = lambda request: (
        request.path.endswith("absent") and refuse(request, 403, "AccessDenied")
    )
    check = until("input", idle_cloud, source=f"{idle_cloud.data}/in")
    assert check.state == "failed" and "list_whole_buckets" in check.detail


def test_localhost_needs_no_account(tmp_path):
    source = write_geotiff(tmp_path / "in.tif", 1)
    checks = list(examine(Options(), str(source), str(tmp_path / "out.zarr")))
    assert [check.state for check in checks] == ["ok"] * 4
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [source]


@pytest.mark.tools
def test_a_worker_is_tried_with_its_own_rights(cloud, tmp_path):
    source = cloud.s3.put(write_geotiff(tmp_path / "in.tif", 1), f"{cloud.data}/in.tif")
    places = ("--input", source, "--output", f"{cloud.data}/out.zarr")
    done = cloud.cli("doctor", *places, "--json")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert (done.returncode, {check["state"] for check in checks.values()}) == (0, {"ok"}), checks
    assert checks["versions"]["detail"].endswith(
        "workers read zarr, NetCDF, GeoTIFF and GDAL's formats"
    )

    cloud.function.synchronous_fault = faults.Denied
    done = cloud.cli("doctor", *places)
    assert done.returncode == 2
    assert "In a worker" in done.stdout and "outputs of infra/aws" in done.stdout
    assert cloud.keys(cloud.data) == ["in.tif"]
