"""The aws_batch backend: Lithops' client, moto, and the image's entry point as subprocesses.

A whole conversion that loses a worker is in test_module.py, under the module's policies.
"""

import contextlib
import json
import time
import uuid

import boto3
import pytest

from terrazarr_serverless.deploy.doctor import examine
from terrazarr_serverless.errors import Refused
from terrazarr_serverless.options import Options
from tests.infra import account
from tests.infra.batch_service import OVERRIDES_LIMIT, QUEUED, BatchService
from tests.infra.runs import errors_of, opened, submit
from tests.s3_server import S3Server


@pytest.fixture(scope="module")
def moto(s3_server, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        server = s3_server
        if server.kind != "moto":
            server = stack.enter_context(S3Server("moto", tmp_path_factory.mktemp("moto")))
        yield server.endpoint, account.prepare(server.endpoint)


@pytest.fixture
def service(moto, engine, monkeypatch):
    with contextlib.closing(BatchService(moto[0], engine)) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BATCH", running.url)
        yield running


@pytest.fixture
def config(moto, service, bucket):
    """That of a new queue, whose job definition has no time limit, like one that Lithops made."""
    endpoint, network = moto
    name = uuid.uuid4().hex[:24]
    stem = f"lithops_v390_tzsl_{name}"
    batch = boto3.client("batch", endpoint_url=endpoint)
    environment = batch.create_compute_environment(
        computeEnvironmentName=stem,
        type="MANAGED",
        state="ENABLED",
        serviceRole=network["service_role_arn"],
        computeResources={
            "type": "FARGATE",
            "maxvCpus": 256,
            "subnets": network["subnet_ids"],
            "securityGroupIds": network["security_group_ids"],
        },
    )["computeEnvironmentArn"]
    batch.create_job_queue(
        jobQueueName=f"{stem}_FARGATE_queue",
        state="ENABLED",
        priority=1,
        computeEnvironmentOrder=[{"order": 1, "computeEnvironment": environment}],
    )
    batch.register_job_definition(
        jobDefinitionName=f"{stem}--FARGATE--image--4096mb",
        type="container",
        containerProperties={"image": "image", "vcpus": 1, "memory": 4096},
    )
    return {
        "lithops": {"backend": "aws_batch"},
        "aws": {"region": "us-east-1", "account_id": account.ACCOUNT_ID},
        "aws_s3": {"storage_bucket": bucket.removeprefix("s3://")},
        "aws_batch": {
            "execution_role": network["service_role_arn"],
            "security_groups": network["security_group_ids"],
            "user_id": "tzsl",
            "namespace": name,
            "env_type": "FARGATE",
            "runtime": "image",
            "poll_seconds": 0.1,
        },
    }


def test_calls_of_live_jobs_fail_one_by_one_with_batchs_reason(config, engine):
    engine.fates = {0: "OutOfMemoryError: Container killed due to memory usage", 2: "Host gone"}
    with opened(config) as backend:
        executor = backend.executor()
        futures = [*submit(executor, 2), *submit(executor, 1)]
        killed, fine, lost = errors_of(executor, futures)
    assert isinstance(killed, MemoryError)
    assert fine is None
    assert isinstance(lost, RuntimeError)
    assert "Host gone" in str(lost)


def test_an_image_that_cannot_be_pulled_is_refused_before_any_task(config, engine):
    engine.fates[0] = "CannotPullContainerError: image not found"
    with opened(config) as backend, pytest.raises(Refused, match="CannotPullContainerError"):
        backend.prepare([])


def test_a_throttled_job_fails_its_calls_and_leaves_the_executor_usable(config, service, engine):
    engine.fates[0] = "It was accepted"
    with opened(config) as backend, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        executor = backend.executor()
        service.throttle = True
        throttled = submit(executor, 2)
        service.throttle = False
        *errors, later = errors_of(executor, [*throttled, *submit(executor, 1)])
    assert ["TooManyRequests" in str(error) for error in errors] == [True, True]
    assert "It was accepted" in str(later)


def test_the_largest_job_fits_batchs_limit_and_ends_when_the_driver_stops(config, service, engine):
    config["aws_lambda"] = {f"setting_{number}": "x" * 40 for number in range(10)}
    with opened(config) as backend:
        engine.fates = dict.fromkeys(range(backend.batch), QUEUED)
        submit(backend.executor(), backend.batch, padding=4_000_000 // backend.batch)
        assert not service.bodies("TerminateJob")
    (job,) = service.bodies("SubmitJob")
    assert job["arrayProperties"]["size"] == backend.batch <= 200
    assert job["timeout"]["attemptDurationSeconds"] == 1860
    assert len(json.dumps(job["containerOverrides"])) < OVERRIDES_LIMIT
    assert len(service.bodies("TerminateJob")) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"namespace": "other"}, "no Batch queue lithops_v390_tzsl_other"),
        ({"runtime_memory": 8192}, "no Batch job definition .*8192mb"),
        ({"runtime_memory": 1000}, "not valid for 1 vCPU"),
        ({"runtime_cpu": "one"}, "aws_batch.runtime_cpu is 'one'"),
        ({"env_max_cpus": 0.5}, "less than one worker"),
    ],
)
def test_what_is_not_deployed_is_refused_and_not_made(config, service, change, message):
    config["aws_batch"].update(change)
    with pytest.raises(Refused, match=message), opened(config) as backend:
        backend.prepare([])
    assert all(operation.startswith("Describe") for operation, _ in service.requests)


def test_a_driver_does_not_take_its_job_ids_from_the_process_that_started_it(config, monkeypatch):
    monkeypatch.setenv("__LITHOPS_SESSION_ID", "parent")
    with opened(config) as backend:
        assert "parent" not in backend.executor().executor_id


def test_a_disabled_queue_is_refused(config, moto):
    queue = f"lithops_v390_tzsl_{config['aws_batch']['namespace']}_FARGATE_queue"
    boto3.client("batch", endpoint_url=moto[0]).update_job_queue(jobQueue=queue, state="DISABLED")
    with opened(config) as backend, pytest.raises(Refused, match="is DISABLED"):
        backend.prepare([])


def test_workers_are_bounded_by_the_compute_environment(caplog):
    section = {"env_max_cpus": 64, "runtime_cpu": 2, "runtime_memory": 8192}
    with opened({"aws_batch": section}, backend="aws_batch", workers=500) as backend:
        assert (backend.capacity.workers, backend.capacity.memory_bytes) == (32, 8 * 2**30)
    assert "--workers 500 is lowered to 32" in caplog.text


def test_workers_are_bounded_by_the_fargate_quota(config, service, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_SERVICE_QUOTAS", service.url)
    service.quotas["L-3032A538"] = 6.0
    with opened(config) as backend:
        assert backend.capacity.workers == 6
    checks = examine(Options(config=config), None, None)
    with contextlib.closing(checks):
        assert "6 Fargate vCPUs" in next(c for c in checks if c.name == "quota").detail
    config["aws_batch"].update(runtime_cpu=8, runtime_memory=16384)
    with opened(config) as backend, pytest.raises(Refused, match="Service Quotas"):
        backend.prepare([])
    with opened({}, backend="aws_batch") as backend:
        assert backend.capacity.workers == 6


def test_a_job_in_the_queue_is_known_to_wait(config, service, engine):
    engine.fates = {0: "Host gone", 1: QUEUED}
    with opened(config) as backend:
        gone, waiting = submit(backend.executor(), 2)
        deadline = time.monotonic() + 60
        while not backend.is_queued(waiting):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert not backend.is_queued(gone)


@pytest.mark.parametrize("name", ["aws_batch", "k8s"])
def test_a_plan_needs_no_deployment_and_a_run_does(name):
    with opened({}, backend=name, workers=500, memory_limit="1GiB") as backend:
        assert (backend.capacity.workers, backend.capacity.memory_bytes) == (500, 2**30)
        with pytest.raises(Refused, match=r"docs/deploy\.md"):
            backend.prepare([])
