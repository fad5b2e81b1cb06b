"""Workers on an AWS Batch queue that is already deployed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from botocore.exceptions import BotoCoreError, ClientError

from ..errors import Refused, one_line
from ..options import Options
from .containers import ContainerCall, Containers

if TYPE_CHECKING:
    from lithops import FunctionExecutor

_IDS_PER_REQUEST = 100
_GRACE_SECONDS = 60
"""Lithops reports a call that runs out of time, if Batch does not kill it first."""


class AwsBatch(Containers):
    name = "aws_batch"
    # Each call takes 31 of the 8,192 characters that Batch allows a job's environment, and
    # Lithops' configuration about 2,500.
    batch = 128
    defaults: ClassVar[Mapping[str, Any]] = {
        "runtime_cpu": 1,
        "runtime_memory": 4096,
        "runtime_timeout": 1800,
        "env_max_cpus": 256,
    }

    def __init__(self, options: Options, config: dict[str, Any]) -> None:
        super().__init__(options, config)
        self._jobs: dict[str, tuple[str, bool]] = {}
        """By Lithops' key: Batch's id of a job, and whether it is an array."""

    def most_workers(self) -> int:
        workers = int(self.size("env_max_cpus") // self.size("runtime_cpu"))
        if not workers:
            raise Refused("aws_batch.env_max_cpus is less than one worker's runtime_cpu: raise it.")
        return workers

    def check(self) -> None:
        lithops = self.lithops_backend
        runtime, queue = lithops.get_runtime_info(), lithops._queue_name
        definition = lithops._format_jobdef_name(runtime["runtime_name"], runtime["runtime_memory"])
        with _refusals():
            queues = lithops.batch_client.describe_job_queues(jobQueues=[queue])["jobQueues"]
            definitions = lithops.batch_client.describe_job_definitions(
                jobDefinitionName=definition, status="ACTIVE"
            )["jobDefinitions"]
        if not (queues and definitions):
            missing = f"job definition {definition}" if queues else f"queue {queue}"
            raise Refused(
                f"There is no Batch {missing} in {self.region}: apply infra/aws with its variable "
                "batch, and give the file that it writes as --config."
            )
        state = queues[0]["state"], queues[0]["status"]
        if state != ("ENABLED", "VALID"):
            raise Refused(
                f"The Batch queue {queue} is {' and '.join(state)}: enable it, or apply infra/aws "
                "again."
            )
        super().check()

    def adapt(self, executor: FunctionExecutor) -> None:
        super().adapt(executor)
        client = executor.compute_handler.backend.batch_client
        submit = client.submit_job
        # Lithops sets no time limit, and drops the job's id.
        timeout = {"attemptDurationSeconds": int(self.capacity.seconds) + _GRACE_SECONDS}

        def submit_job(**request: Any) -> None:
            with _refusals():
                job_id = submit(**request, timeout=timeout)["jobId"]
            job_key = request["jobName"].rpartition("_")[2]
            self._jobs[job_key] = job_id, "arrayProperties" in request

        client.submit_job = submit_job

    def failures(self, calls: Iterable[ContainerCall]) -> Iterator[tuple[ContainerCall, Exception]]:
        by_id = {}
        for call in calls:
            if call.job_key in self._jobs:
                job_id, is_array = self._jobs[call.job_key]
                by_id[f"{job_id}:{call.position}" if is_array else job_id] = call
        ids = list(by_id)
        for start in range(0, len(ids), _IDS_PER_REQUEST):
            with _refusals():
                reply = self.lithops_backend.batch_client.describe_jobs(
                    jobs=ids[start : start + _IDS_PER_REQUEST]
                )
            for job in reply["jobs"]:
                if job["status"] == "FAILED":
                    yield by_id[job["jobId"]], _error(job)

    def stop(self, job_key: str) -> None:
        if job_key in self._jobs:
            with _refusals():
                self.lithops_backend.batch_client.terminate_job(
                    jobId=self._jobs[job_key][0], reason="The driver has stopped."
                )


def _error(job: dict[str, Any]) -> Exception:
    reason = job.get("container", {}).get("reason") or job.get("statusReason", "no reason is given")
    kind = MemoryError if reason.startswith("OutOfMemory") else RuntimeError
    return kind(f"The Batch job {job['jobId']} failed ({reason})")


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        denied = error.response["ResponseMetadata"].get("HTTPStatusCode") in (401, 403)
        remedy = (
            "use valid credentials that have the driver policy of infra/aws"
            if denied
            else "try again, and check the queue and the job definition"
        )
        raise Refused(f"Batch turns down a request ({one_line(error)}): {remedy}.") from error
    except BotoCoreError as error:
        raise Refused(
            f"Batch cannot be reached ({one_line(error)}): check the AWS credentials, the region "
            "and the network."
        ) from error
