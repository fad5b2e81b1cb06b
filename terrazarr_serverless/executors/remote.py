"""What the backends with workers on other machines share."""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import botocore.config
import botocore.session

from ..errors import Fault, Refused, one_line
from ..options import Options
from ..storage import Location
from ..worker.probe import probe
from . import compat
from .base import Backend

if TYPE_CHECKING:
    from lithops import FunctionExecutor

log = logging.getLogger(__name__)

_UNBOUNDED = 10**9
_PROBE_SECONDS = 60


class Remote(Backend):
    """A subclass sets `name` and `capacity`, and may extend `check` and `adapt`.

    Nothing is ever deployed or built from here: what is not there is refused.
    """

    name: str
    poll_seconds = 1.0
    start_seconds = 300.0
    rebuild = "rebuild the image from this version's Dockerfile and deploy it"
    """The remedy for a worker that is not like the driver."""

    def __init__(self, options: Options, config: dict[str, Any]) -> None:
        self.options = options
        self.config = config
        self.section: dict[str, Any] = config.get(self.name, {})
        """The backend's own part of the configuration, as the user wrote it."""
        self.start_seconds = self.setting("start_seconds", self.start_seconds)
        self.poll_seconds = self.setting("poll_seconds", self.poll_seconds)
        self._executors: list[FunctionExecutor] = []
        if self.section and not self.region and (region := _ambient_region()):
            self.config = config | {"aws": config.get("aws", {}) | {"region": region}}

    def setting(self, key: str, default: float) -> float:
        """A positive number of `section`."""
        value = self.section.get(key, default)
        if type(value) not in (int, float) or not 0 < value < float("inf"):
            raise Refused(f"{self.name}.{key} is {value!r}: configure a positive number.")
        return value

    @property
    def region(self) -> str | None:
        shared = self.config.get("aws", {}) | self.section
        return shared.get("region_name") or shared.get("region")

    @property
    def work_bucket(self) -> str | None:
        """Where Lithops keeps its job files."""
        return self.config.get("aws_s3", {}).get("storage_bucket")

    def client(self, service: str, attempts: int, read_seconds: float = 90) -> Any:
        """One of an AWS service, in the workers' region."""
        config = botocore.config.Config(
            retries={"mode": "standard", "total_max_attempts": attempts},
            connect_timeout=10,
            read_timeout=read_seconds,
        )
        return botocore.session.Session().create_client(service, self.region, config=config)

    def lithops_config(self) -> dict[str, Any]:
        """The configuration with Lithops' defaults, and with what the driver depends on."""
        from lithops.config import default_config

        compat.quiet()
        if not self.section:
            raise Refused(
                f"Nothing says where the {self.name} workers are: deploy them as docs/deploy.md "
                "shows, and give the configuration file as --config."
            )
        config = copy.deepcopy(self.config)
        if config["lithops"].setdefault("storage", "aws_s3") != "aws_s3" or not self.work_bucket:
            raise Refused(
                "The configuration names no work bucket: set lithops.storage to aws_s3, and "
                "aws_s3.storage_bucket. AWS_ENDPOINT_URL_S3 selects another S3 service."
            )
        if "/" in str(self.work_bucket):
            raise Refused("aws_s3.storage_bucket is a URL or a path: give the bucket's name alone.")
        config["lithops"].update(compat.SETTINGS, monitoring_interval=self.poll_seconds)
        config[self.name].update(
            max_workers=_UNBOUNDED,
            worker_processes=1,
            remote_invoker=False,
            runtime_include_function=False,
        )
        with lithops_refusals("The configuration is not valid"):
            return default_config(config_data=config)

    @functools.cached_property
    def lithops_backend(self) -> Any:
        """One that starts nothing, for its names and its clients."""
        from lithops.config import extract_serverless_config
        from lithops.serverless import ServerlessHandler

        config = extract_serverless_config(self.lithops_config())
        with lithops_refusals(f"Lithops cannot start its {self.name} backend"):
            return ServerlessHandler(config, None).backend

    def check(self) -> None:
        """Refuse unless all that Lithops would otherwise create exists. It only reads."""
        self.lithops_config()
        self.check_work_bucket()

    def check_work_bucket(self) -> None:
        try:
            Location.parse(f"s3://{self.work_bucket}").open().children("lithops.jobs/none")
        except Fault as fault:
            raise Refused(f"The work bucket cannot be used. {fault}") from fault

    def adapt(self, executor: FunctionExecutor) -> None:
        """Adjust a new executor to the service."""

    def executor(self) -> FunctionExecutor:
        config = self.lithops_config()
        with lithops_refusals(f"Lithops cannot start its {self.name} backend"):
            executor = compat.new_executor(config, self.capacity.seconds)
        self._executors.append(executor)
        self.adapt(executor)
        return executor

    def prepare(self, modules: Sequence[str]) -> None:
        self.check()
        self.judge(self.ask(modules))

    def ask(self, modules: Sequence[str]) -> dict[str, Any]:
        """A worker's answer to `probe`."""
        return self.call(probe, list(modules))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Make one short call in a worker, with a deadline of its own."""
        executor = self.executor()
        self.adapt_probe(executor)
        with lithops_refusals(f"No {self.name} worker could be started"):
            (future,) = compat.submit(executor, function, [arguments], _PROBE_SECONDS)
        seconds = self.start_seconds + min(_PROBE_SECONDS, self.capacity.seconds)
        deadline = time.monotonic() + seconds
        while not compat.has_ended(future):
            if time.monotonic() > deadline and self.is_queued(future):
                raise Refused(
                    f"A trial call is still queued on {self.name} after {seconds:.0f} s: check "
                    f"that the account's quota has room, or raise {self.name}.start_seconds."
                )
            if time.monotonic() > deadline:
                raise Refused(
                    f"No {self.name} worker answered within {seconds:.0f} s: look at the workers' "
                    f"logs, and check that they may read and write s3://{self.work_bucket}."
                )
            time.sleep(0.05)
        answer = compat.answer(executor, future)
        # It would go on polling for this call.
        self.release(executor)
        if answer.error:
            raise Refused(self.explain_probe(answer.error))
        return answer.value

    def adapt_probe(self, executor: FunctionExecutor) -> None:
        """Adjust the executor that makes only the probe's call."""

    def explain_probe(self, error: BaseException) -> str:
        return f"A trial call on {self.name} failed ({one_line(error)}): {self.rebuild}."

    def judge(self, answer: dict[str, Any]) -> None:
        """Refuse a worker that is not like the driver, or lacks a module."""
        own = probe(())
        for key, what in (("version", "terrazarr-serverless"), ("python", "Python")):
            if answer[key] != own[key]:
                raise Refused(
                    f"The workers run {what} {answer[key]} and this driver {own[key]}: "
                    f"run the driver with {answer[key]}, or {self.rebuild}."
                )
        for name, reason in answer["missing"].items():
            raise Refused(
                f"The workers cannot import {name}, which this source needs ({reason}). Deploy "
                "the container image (see Dockerfile), or give the URL of a zarr store or a "
                "GeoTIFF as the input, which the Lambda zip reads."
            )
        for name, version in answer["codecs"].items():
            if version != own["codecs"][name]:
                log.warning(
                    f"The workers have {name} {version} and this driver {own['codecs'][name]}: "
                    "their shards hold the same pixels as a local run's, but maybe other bytes."
                )

    def release(self, executor: FunctionExecutor) -> None:
        self._executors.remove(executor)
        super().release(executor)

    def close(self) -> None:
        while self._executors:
            self.release(self._executors[-1])


def _ambient_region() -> str | None:
    """As the AWS command line finds it. botocore alone does not read AWS_REGION."""
    with lithops_refusals("The AWS profile cannot be read"):
        named = os.environ.get("AWS_REGION")
        return named or botocore.session.Session().get_config_variable("region")


@contextlib.contextmanager
def lithops_refusals(what: str) -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except Exception as error:  # Lithops raises the bare class.
        raise Refused(
            f"{what} ({one_line(error)}): compare the configuration with docs/deploy.md, and run "
            "`terrazarr-serverless doctor`."
        ) from error
