"""The module's whole life on moto: `python -m tests.infra.lifecycle`.

It takes minutes, most of them in the provider's waits, so the tests only apply.
"""

import json
import os
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import boto3

from terrazarr_serverless.worker.probe import PYTHON
from tests.aws_lambda.cloud import ACCOUNT
from tests.infra import account
from tests.infra.tofu import Root
from tests.s3_server import S3Server

NEVER_KEPT = {"module.usual.aws_lambda_function.worker: logging_config"}
"""moto's Lambda has no LoggingConfig: it neither stores one nor returns one."""
NOT_KEPT_AT_FIRST = {f"module.usual.aws_s3_bucket.work: {name}" for name in ("tags", "tags_all")}
"""moto's CreateBucket reads only the region from its body. It keeps the tags of a later request."""


def changes(root):
    """Each attribute that another apply would change. It may only fill in what came back empty."""
    root.run("plan", "-input=false", "-out=again")
    planned, found = json.loads(root.run("show", "-json", "again")), set()
    for name, change in planned["output_changes"].items():
        assert change["actions"] == ["no-op"], (name, change)
    for resource in planned["resource_changes"]:
        change = resource["change"]
        assert change["actions"] in (["no-op"], ["update"]), resource
        before, after = change["before"], change["after"]
        differing = {name for name in before | after if before.get(name) != after.get(name)}
        assert bool(differing) == (change["actions"] == ["update"]), resource
        assert not any(before.get(name) for name in differing), resource
        found |= {f"{resource['address']}: {name}" for name in differing}
    return found


def deployed(endpoint):
    """What the account holds of the kinds that the module makes."""

    def ask(service, operation, **arguments):
        return getattr(boto3.client(service, endpoint_url=endpoint), operation)(**arguments)

    return {
        "buckets": len(ask("s3", "list_buckets")["Buckets"]),
        "functions": len(ask("lambda", "list_functions")["Functions"]),
        "roles": len(ask("iam", "list_roles")["Roles"]),
        "policies": len(ask("iam", "list_policies", Scope="Local")["Policies"]),
        "log groups": len(ask("logs", "describe_log_groups")["logGroups"]),
        "queues": len(ask("batch", "describe_job_queues")["jobQueues"]),
    }


def live(folder, endpoint):
    code = folder / "lambda.zip"
    with zipfile.ZipFile(code, "w") as archive:
        archive.writestr("empty.py", "")
    call = {
        "inputs": ["s3://data/in"],
        "outputs": ["s3://data/out"],
        "python_version": PYTHON,
        "zip_path": str(code),
        "batch": {"image_uri": "worker:1", **account.prepare(endpoint)},
    }
    before = deployed(endpoint)
    root = Root(folder, {"usual": call}, endpoint)
    root.init()
    yield "init"
    root.apply()
    made = deployed(endpoint)
    assert all(made[kind] > before[kind] for kind in made), made
    yield "apply"
    found = changes(root)
    assert found == NEVER_KEPT | NOT_KEPT_AT_FIRST, found
    root.run("apply", "-input=false", "again")
    yield f"a second apply, with no change but to what moto forgets: {sorted(found)}"
    found = changes(root)
    assert found == NEVER_KEPT, found
    yield f"a third plan, in which only this is left: {sorted(found)}"
    code.unlink()
    root.run("destroy", "-auto-approve", "-input=false")
    assert deployed(endpoint) == before, deployed(endpoint)
    yield "destroy, without the zip"


def main():
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update({name: value for name, value in ACCOUNT.items() if name.startswith("AWS_")})
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, S3Server("moto", Path(folder)) as moto:
        for step in live(Path(folder), moto.endpoint):
            sys.stdout.write(f"ok at {time.monotonic() - began:3.0f} s: {step}\n")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
