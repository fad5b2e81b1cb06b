"""The Dockerfile's entry point, started as each service starts it. No image is built."""

import json
import os
import queue
import re
import subprocess
import sys
from pathlib import Path

import pytest
from lithops.serverless.backends.k8s.config import JOB_DEFAULT

from terrazarr_serverless.worker.probe import PYTHON
from tests.aws_lambda.sandbox import GUARDED_PATH
from tests.aws_lambda.serving import Server

DOCKERFILE = (Path(__file__).parents[2] / "Dockerfile").read_text()


@pytest.fixture
def entry_point(tmp_path):
    _, script = json.loads(re.search(r"ENTRYPOINT (.*)", DOCKERFILE)[1])
    assert f'"{script}"' in JOB_DEFAULT
    text = re.search(rf"printf '(.*)' > {script}", DOCKERFILE)[1]
    (tmp_path / "entry.py").write_text(text.replace("\\n", "\n"))
    return [sys.executable, tmp_path / "entry.py"]


def environment(**more):
    return os.environ | {"PYTHONPATH": GUARDED_PATH} | more


def test_batch_and_kubernetes(entry_point, s3_server, bucket):
    name = bucket.removeprefix("s3://")
    storage = {"storage_bucket": name, "user_agent": "test", "region": "us-east-1"}
    payload = json.dumps({"backend": "aws_s3", "aws_s3": storage, "runtime_name": "image"})
    variables = {"__LITHOPS_ACTION": "get_metadata", "__LITHOPS_PAYLOAD": payload}
    subprocess.run(entry_point, env=environment(**variables), check=True)
    answer = json.load(s3_server.client.get_object(Bucket=name, Key="image.meta")["Body"])
    assert answer["python_version"] == PYTHON


def test_lambda(entry_point):
    answers = queue.Queue()

    def runtime_api(request):
        if request.command == "GET":
            headers = {"Lambda-Runtime-Aws-Request-Id": "1", "Lambda-Runtime-Deadline-Ms": 2**42}
            request.reply(200, {"get_metadata": {}}, headers | {"Content-Type": "application/json"})
        else:
            answers.put(json.loads(request.body))
            request.reply(202)

    api = Server(runtime_api)
    with subprocess.Popen(entry_point, env=environment(AWS_LAMBDA_RUNTIME_API=api.address)) as run:
        try:
            assert answers.get(timeout=120)["python_version"] == PYTHON
        finally:
            run.kill()
            api.close()
