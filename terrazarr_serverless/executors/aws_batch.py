"""Workers on an AWS Batch queue that is already deployed."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from botocore.exceptions import BotoCoreError, ClientError

from ..errors import Refused, one_line
from ..options import Options
from ..plan.capacity import NETWORKS
from . import compat
from .containers import ContainerCall, Containers

if TYPE_CHECKING:
    from lithops import FunctionExecutor
    from lithops.future import ResponseFuture

log = logging.getLogger(__name__)

_QUOTA_CODES = {"FARGATE": "L-3032A538", "FARGATE_SPOT": "L-36FBB829"}
_FIRST_QUOTA = 6
"""The Fargate vCPUs of a new account."""
_WAITING = ("SUBMITTED", "PENDING", "RUNNABLE", "STARTING")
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
        self._queued: set[ContainerCall] = set()

    @functools.cached_property
    def quota(self) -> float | None:
        """The account's Fargate vCPUs. None if they cannot be told, or do not apply."""
        if not self.section:
            return _FIRST_QUOTA
        if code := _QUOTA_CODES.get(str(self.section.get("env_type"))):
            try:
                client = self.client("service-quotas", attempts=1, read_seconds=10)
                reply = client.get_service_quota(ServiceCode="fargate", QuotaCode=code)
                return reply["Quota"]["Value"]
            except (BotoCoreError, ClientError, ValueError) as error:
                log.debug(f"The Fargate quota is unknown: {error}")
        return None

    def most_workers(self) -> int:
        cpus, each = self.size("env_max_cpus"), self.size("runtime_cpu")
        if cpus < each:
            raise Refused("aws_batch.env_max_cpus is less than one worker's runtime_cpu: raise it.")
        # `check` refuses a quota that is too small for one.
        return max(int(min(cpus, cpus if self.quota is None else self.quota) // each), 1)

    def network(self) -> str:
        network = self.section.get("network", "nat")
        if network not in NETWORKS:
            raise Refused(f"aws_batch.network is {network!r}: use one of {', '.join(NETWORKS)}.")
        return network

    def check(self) -> None:
        lithops = self.lithops_backend
        if self.quota is not None and self.quota < self.capacity.cpus:
            raise Refused(
                f"The account may run {self.quota:g} Fargate vCPUs and a worker needs "
                f"{self.capacity.cpus:g}: ask for more in Service Quotas, or use smaller workers."
            )
        queue, definition = compat.batch_names(lithops)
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
        # Lithops sets no time limit, and drops the job's id.
        timeout = {"attemptDurationSeconds": int(self.capacity.seconds) + _GRACE_SECONDS}

        def submit_job(job_key: str, request: dict[str, Any]) -> None:
            with _refusals():
                reply = self.lithops_backend.batch_client.submit_job(**request, timeout=timeout)
            self._jobs[job_key] = reply["jobId"], "arrayProperties" in request

        compat.replace_batch_submit(executor, submit_job)

    def is_queued(self, future: ResponseFuture) -> bool:
        return ContainerCall(future.job_key, int(future.call_id)) in self._queued

    def failures(self, calls: Iterable[ContainerCall]) -> Iterator[tuple[ContainerCall, Exception]]:
        by_id = {}
        for call in calls:
            if call.job_key in self._jobs:
                job_id, is_array = self._jobs[call.job_key]
                by_id[f"{job_id}:{call.position}" if is_array else job_id] = call
        ids, queued = list(by_id), set()
        for start in range(0, len(ids), _IDS_PER_REQUEST):
            with _refusals():
                reply = self.lithops_backend.batch_client.describe_jobs(
                    jobs=ids[start : start + _IDS_PER_REQUEST]
                )
            for job in reply["jobs"]:
                if job["status"] == "FAILED":
                    yield by_id[job["jobId"]], _error(job)
                elif job["status"] in _WAITING:
                    queued.add(by_id[job["jobId"]])
        self._queued = queued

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
