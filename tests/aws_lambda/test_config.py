"""Reading the configuration, and learning the function's sizes. No worker runs here."""

import contextlib
import json
import os
import queue
import subprocess
import sys

import pytest
import yaml

from terrazarr_serverless.errors import Refused
from terrazarr_serverless.executors import open_backend
from terrazarr_serverless.options import Options
from terrazarr_serverless.worker.probe import probe
from tests.aws_lambda.sandbox import GUARD
from tests.aws_lambda.serving import Server


@pytest.fixture(autouse=True)
def no_default_config(monkeypatch):
    monkeypatch.delenv("LITHOPS_CONFIG", raising=False)
    monkeypatch.setenv("LITHOPS_CONFIG_FILE", os.devnull)


def test_a_plan_needs_no_account_but_a_run_does():
    backend = open_backend(Options(backend="aws_lambda"))
    found = backend.capacity
    assert (found.workers, found.memory_bytes, found.seconds) == (1000, 2048 * 2**20, 900)
    with pytest.raises(Refused, match="--config"):
        backend.prepare(())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
def test_a_file_is_read_as_a_shell_saved_it(idle_cloud, tmp_path, dump, encoding):
    path = tmp_path / "config"
    path.write_text(dump(idle_cloud.config), encoding=encoding, newline="\r\n")
    assert open_backend(Options(config=path)).capacity.workers == 3


def test_lithops_default_configuration_is_used(idle_cloud, monkeypatch):
    monkeypatch.setenv("LITHOPS_CONFIG", json.dumps(idle_cloud.config))
    assert open_backend(Options(backend="aws_lambda")).capacity.workers == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot be read"),
        ("aws: {secret_access_key: hunter2", "not valid YAML"),
        ("- a list", "not a Lithops configuration"),
        ("aws: {region: us-east-1}", "names no backend"),
        ("lithops: {backend: gcp_functions}", "not supported"),
        ("lithops: {backend: aws_lambda}\naws: {secret_access_key: hunter2}", "aws.secret_access"),
        ("lithops: {backend: k8s}\nrabbitmq: {amqp_url: 'amqp://a:hunter2@b'}", "rabbitmq.amqp"),
        (
            "lithops: {backend: aws_lambda}\n"
            "aws_lambda: {env_vars: [{name: AWS_SESSION_TOKEN, value: hunter2}]}",
            "AWS_SESSION_TOKEN",
        ),
        ("lithops: {backend: aws_lambda}\naws_lambda: {start_seconds: soon}", "positive number"),
        ("lithops: {backend: aws_lambda}\naws_lambda: {architecture: amd64}", "x86_64 or arm64"),
    ],
)
def test_a_bad_file_is_refused_and_no_secret_is_echoed(tmp_path, text, cause):
    path = tmp_path / "config.yaml"
    if text is not None:
        path.write_text(text)
    with pytest.raises(Refused, match=cause) as refusal:
        open_backend(Options(config=path))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("reserved", "wanted", "workers"), [(7, None, 7), (7, 50, 7), (7, 2, 2), (None, 50, 10)]
)
def test_workers_never_exceed_the_real_concurrency(idle_cloud, reserved, wanted, workers):
    idle_cloud.function.reserved, idle_cloud.function.unreserved = reserved, 10
    backend = open_backend(Options(config=idle_cloud.config, workers=wanted))
    assert backend.capacity.workers == workers


def test_the_function_overrules_the_file(idle_cloud):
    idle_cloud.function.seconds = 120
    idle_cloud.config["aws_lambda"].update(runtime_timeout=900, architecture="arm64")
    backend = open_backend(Options(config=idle_cloud.config))
    assert (backend.capacity.seconds, backend.capacity.architecture) == (120, "x86_64")
    assert backend.start_seconds == 60


@pytest.mark.parametrize(
    ("section", "change", "cause"),
    [
        ("aws_lambda", {"runtime_memory": 4096}, "There is no function"),
        ("aws_s3", {"storage_bucket": "absent-bucket"}, "absent-bucket does not exist"),
        ("aws_s3", {"storage_bucket": "s3://work"}, "name alone"),
        ("lithops", {"storage": "localhost"}, "no work bucket"),
    ],
)
def test_what_is_missing_is_refused_and_not_created(idle_cloud, section, change, cause):
    idle_cloud.config[section].update(change)
    with pytest.raises(Refused, match=cause):
        open_backend(Options(config=idle_cloud.config)).prepare(())
    assert "puts" not in {kind for kind, _ in idle_cloud.function.s3_log}


def test_a_function_that_is_switched_off_is_refused(idle_cloud):
    idle_cloud.function.reserved = 0
    with pytest.raises(Refused, match="concurrency of 0"):
        open_backend(Options(config=idle_cloud.config)).prepare(())


@pytest.mark.parametrize(
    ("end", "cause"), [("Active", "driver policy"), ("Failed", "not become active")]
)
def test_an_inactive_function_is_woken_before_the_trial(idle_cloud, end, cause):
    function = idle_cloud.function
    function.states = ["Inactive", "Pending", "Pending", end]
    # This function has no code, so the trial call itself is turned down.
    describe = function._description

    def deny_once_active():
        found = describe()
        function.denies = ("invocations",) * (found["Configuration"]["State"] == "Active")
        return found

    function._description = deny_once_active
    with contextlib.closing(open_backend(Options(config=idle_cloud.config))) as backend:
        assert function.states[0] == "Inactive"
        with pytest.raises(Refused, match=cause):
            backend.prepare(())
    assert function.states == [end]


def test_aws_region_serves_where_the_file_names_none(idle_cloud, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert open_backend(Options(config=idle_cloud.config)).capacity.region == "us-east-1"
    del idle_cloud.config["aws"]["region"]
    backend = open_backend(Options(config=idle_cloud.config))
    backend.check_function()
    assert backend.capacity.region == backend.lithops_backend.region == "eu-west-1"


def test_events_go_to_a_configured_endpoint_without_tls_too(idle_cloud, monkeypatch):
    backend, kinds = open_backend(Options(config=idle_cloud.config)), queue.Queue()

    def emulator(request):
        kinds.put(request.headers["X-Amz-Invocation-Type"])
        request.reply(202, b"", {"x-amzn-RequestId": "1"})

    with contextlib.closing(Server(emulator)) as server, contextlib.closing(backend):
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", server.url)
        backend.executor().map(probe, [([],)], include_modules=None)
        assert kinds.get(timeout=60) == "Event"


@pytest.mark.parametrize(("host", "status"), [("127.0.0.1", 0), ("elsewhere.invalid", 97)])
def test_the_guard_of_these_tests_stops_a_process(host, status):
    # Only the audit event is raised: no socket is opened and no name looked up.
    code = f"import sys; sys.audit('socket.getaddrinfo', {host!r}, 443, 0, 0, 0)"
    done = subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": str(GUARD)})
    assert done.returncode == status
