"""The scheduler and Lithops' Lambda backend, with a function that runs in this process."""

import contextlib
import json
import pickle
import threading

import pytest
from lithops.storage.utils import create_status_key

from terrazarr_serverless.executors import open_backend
from terrazarr_serverless.executors.scheduler import Pool, Scheduler, Work
from terrazarr_serverless.options import Options
from terrazarr_serverless.worker.probe import probe
from tests.aws_lambda.s3_proxy import refuse
from tests.aws_lambda.serving import Server


@pytest.fixture
def pool(idle_cloud, monkeypatch):
    """Its function answers a trial like this process, and any other call with a success."""
    backend = open_backend(Options(config=idle_cloud.config))

    def function(request):
        event = json.loads(request.body)
        result = pickle.dumps(probe(()) if event["func_name"] == "probe" else {"usage": {}})
        status = {"type": "__end__", "exception": False, "activation_id": "1"}
        status |= {"worker_start_tstamp": 0, "worker_end_tstamp": 0}
        status |= {"result": str(result), "func_result_size": len(result)}
        key = create_status_key(event["executor_id"], event["job_id"], *event["call_ids"])
        idle_cloud.s3.client.put_object(
            Bucket=idle_cloud.work_bucket, Key=key, Body=json.dumps(status)
        )
        request.reply(202, b"", {"x-amzn-RequestId": "1"})

    with contextlib.closing(Server(function)) as server, contextlib.closing(backend):
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", server.url)
        yield Pool(backend)


def task(call):
    raise NotImplementedError


def failures(pool, calls, retries):
    with contextlib.closing(Scheduler(pool, retries)) as scheduler:
        works = (Work(number, call) for number, call in enumerate(calls))
        return [outcome.failure for _, outcome in scheduler.map(task, works)]


def test_calls_may_together_be_larger_than_lithops_allows_by_default(pool):
    """As a thousand are that each name a hundred tiles, or a hundred shards to verify."""
    assert failures(pool, [{"read_plans": ["x" * 2**21]}] * 3, retries=0) == [None] * 3


def test_an_executor_that_cannot_be_made_in_mid_run_is_tried_again(pool, idle_cloud):
    def spoil_one(request):
        idle_cloud.driver_proxy.intercept = lambda request: False
        return refuse(request, 403, "AccessDenied")

    idle_cloud.driver_proxy.intercept = spoil_one
    assert failures(pool, [{}], retries=1) == [None]


def test_a_trial_is_shared_and_then_no_longer_polled_for(pool, idle_cloud):
    before = set(threading.enumerate())
    for modules in (["json", "os"], ["os"], []):
        pool.prepare(modules)
    keys = idle_cloud.keys(f"s3://{idle_cloud.work_bucket}")
    assert sum(key.endswith("status.json") for key in keys) == 1
    started = set(threading.enumerate()) - before
    assert not [thread for thread in started if type(thread).__name__ == "StorageMonitor"]
