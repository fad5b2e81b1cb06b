"""Workers in the pods of Kubernetes Jobs.

Lithops' own pods ask a master pod for their calls. That master ends after ten minutes, a call is
lost if it takes over 0.1 s to answer, and one failed pod fails its whole Job. So each Job is made
an Indexed Job here, with no master: a pod's index is its call, just as on AWS Batch.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import urllib3.exceptions

from ..errors import Refused, one_line
from ..options import Options
from . import compat
from .containers import ContainerCall, Containers

if TYPE_CHECKING:
    from lithops import FunctionExecutor

_INDEX = "batch.kubernetes.io/job-completion-index"
_DRIVER = "terrazarr-serverless/driver"
_JOB_KEY = "terrazarr-serverless/job"
_STUCK = ("ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")
_REQUEST_SECONDS = 30


class Kubernetes(Containers):
    name = "k8s"
    batch = 200
    defaults: ClassVar[Mapping[str, Any]] = {
        "runtime_cpu": 1,
        "runtime_memory": 2048,
        "runtime_timeout": 1800,
        "max_workers": 100,
        "service_account": "terrazarr-worker",
    }

    def __init__(self, options: Options, config: dict[str, Any]) -> None:
        super().__init__(options, config)
        self._id = uuid.uuid4().hex

    def most_workers(self) -> int:
        return max(int(self.size("max_workers")), 1)

    def lithops_config(self) -> dict[str, Any]:
        if self.section.get("rabbitmq_executor"):
            raise Refused("k8s.rabbitmq_executor is not supported: remove it.")
        config = super().lithops_config()
        if importlib.util.find_spec("kubernetes") is None:
            raise Refused(
                "The k8s backend needs its client: pip install 'terrazarr-serverless[k8s]'."
            )
        if self.section.get("runtime", "default") == "default":
            raise Refused("k8s.runtime names no image: build the Dockerfile, push it, and name it.")
        # Lithops would turn to the cluster that the driver runs in.
        path = self.section.get("kubecfg_path", os.environ.get("KUBECONFIG"))
        if path and not os.path.exists(os.path.expanduser(str(path))):
            raise Refused(f"There is no kubeconfig at {path}: set k8s.kubecfg_path to one file.")
        return config

    @property
    def namespace(self) -> str:
        """The configured one. Lithops would prefer that of kubectl's current context."""
        return self.section.get("namespace") or self.lithops_backend.namespace

    def _request(self, method: Any, **arguments: Any) -> Any:
        with _refusals():
            return method(namespace=self.namespace, _request_timeout=_REQUEST_SECONDS, **arguments)

    def check(self) -> None:
        # Without it a Job is accepted, and never gets a pod.
        read = self.lithops_backend.core_api.read_namespaced_service_account
        self._request(read, name=self.section["service_account"])
        super().check()

    def adapt(self, executor: FunctionExecutor) -> None:
        super().adapt(executor)
        compat.replace_k8s_create(executor, self.namespace, self._create)

    def _create(self, job_key: str, job: dict[str, Any]) -> None:
        """`close` and the Job's own time to live remove it."""
        spec, template = job["spec"], job["spec"]["template"]
        labels = {_DRIVER: self._id, _JOB_KEY: job_key}
        job["metadata"]["labels"].update(labels)
        spec.update(
            completionMode="Indexed",
            completions=spec["parallelism"],
            backoffLimitPerIndex=0,
            # It counts the time in which pods wait for a node.
            activeDeadlineSeconds=int(self.start_seconds + self.capacity.seconds),
        )
        del spec["backoffLimit"]
        template["metadata"] = {"labels": labels}
        template["spec"]["serviceAccountName"] = self.section["service_account"]
        (container,) = template["spec"]["containers"]
        index = {"fieldRef": {"fieldPath": f"metadata.annotations['{_INDEX}']"}}
        container["env"].append({"name": "AWS_BATCH_JOB_ARRAY_INDEX", "valueFrom": index})
        if secret := self.section.get("env_from"):
            container["envFrom"] = [{"secretRef": {"name": secret}}]
        self._request(self.lithops_backend.batch_api.create_namespaced_job, body=job)

    def failures(self, calls: Iterable[ContainerCall]) -> Iterator[tuple[ContainerCall, Exception]]:
        lithops, ours = self.lithops_backend, f"{_DRIVER}={self._id}"
        errors: dict[ContainerCall, Exception] = {}
        # A pod that was preempted or drained is gone, and only its Job remembers it.
        for job in self._request(lithops.batch_api.list_namespaced_job, label_selector=ours).items:
            for position in _positions(job.status.failed_indexes):
                errors[ContainerCall(job.metadata.labels[_JOB_KEY], position)] = RuntimeError(
                    f"Pod {position} of the Job {job.metadata.name} was removed"
                )
        pods = self._request(
            lithops.core_api.list_namespaced_pod,
            label_selector=ours,
            field_selector="status.phase!=Running,status.phase!=Succeeded",
        )
        for pod in pods.items:
            if error := _error(pod):
                about = pod.metadata
                errors[ContainerCall(about.labels[_JOB_KEY], int(about.annotations[_INDEX]))] = (
                    error
                )
        return ((call, errors[call]) for call in calls if call in errors)

    def stop(self, job_key: str) -> None:
        # By label, since the Job may have expired or never been made.
        self._request(
            self.lithops_backend.batch_api.delete_collection_namespaced_job,
            label_selector=f"{_DRIVER}={self._id},{_JOB_KEY}={job_key}",
            propagation_policy="Background",
        )


def _positions(intervals: str | None) -> Iterator[int]:
    """The numbers in a text such as "1,3-5"."""
    for interval in intervals.split(",") if intervals else ():
        first, _, last = interval.partition("-")
        yield from range(int(first), int(last or first) + 1)


def _error(pod: Any) -> Exception | None:
    name, status = pod.metadata.name, pod.status
    reason = status.reason
    for container in status.container_statuses or ():
        waiting, ended = container.state.waiting, container.state.terminated
        if waiting and waiting.reason in _STUCK:
            return RuntimeError(
                f"The pod {name} cannot start ({waiting.message or waiting.reason})"
            )
        if ended and not reason:
            reason = f"{ended.reason}, exit status {ended.exit_code}"
    if status.phase != "Failed":
        return None
    kind = MemoryError if str(reason).startswith("OOMKilled") else RuntimeError
    return kind(f"The pod {name} failed ({reason})")


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    from kubernetes.client import ApiException

    try:
        yield
    except ApiException as error:
        detail = f"{error.status} {error.reason}"
        with contextlib.suppress(ValueError, TypeError, KeyError):
            detail = json.loads(error.body or "")["message"]
        raise Refused(
            f"Kubernetes turns down a request ({detail}): apply infra/k8s/cluster.yaml, and use a "
            "context that has its role."
        ) from error
    except urllib3.exceptions.HTTPError as error:
        raise Refused(
            f"Kubernetes cannot be reached ({one_line(error)}): check the context and the network."
        ) from error
