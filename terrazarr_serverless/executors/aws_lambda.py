"""Workers on a Lambda function that is already deployed."""

from __future__ import annotations

import contextlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import botocore.exceptions as boto_errors
import botocore.session
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from ..errors import Refused, one_line
from ..options import Options
from ..plan.capacity import Capacity
from . import compat
from .remote import Remote

if TYPE_CHECKING:
    from lithops import FunctionExecutor

log = logging.getLogger(__name__)

_MB_PER_CPU = 1769
_WAKING_SECONDS = 600


@dataclass(frozen=True)
class Function:
    """A function's settings. The defaults are those of infra/aws, in an account's usual quota."""

    name: str = ""
    memory_mb: float = 2048
    seconds: float = 900
    architecture: str = "x86_64"
    concurrency: int = 1000
    reserved: bool = False
    """Whether the concurrency is its own, or is shared with the account's other functions."""
    event_age: float | None = None
    """After this time in the queue an event is dropped. None if that is not set."""
    event_retries: int | None = None
    """How often Lambda itself repeats a failed event. None if the driver may not ask."""
    is_inactive: bool = False
    """Lambda has put it to sleep, as it does after weeks with no call."""


class AwsLambda(Remote):
    name = "aws_lambda"
    wave = 2000
    batch = 1000
    rebuild = (
        "rebuild the zip with `terrazarr-serverless runtime build`, or the image, and deploy it"
    )

    def __init__(self, options: Options, config: dict[str, Any]) -> None:
        super().__init__(options, config)
        self._problem: Refused | None = None
        self._probe_problem: str | None = None
        self._modules: frozenset[str] = frozenset()
        """Those that the workers have shown they can import."""
        try:
            self.function = self._describe()
        except Refused as problem:
            # A plan needs no function. `check` stops a run.
            self._problem, self.function = problem, self._assume()
            if self.section:
                log.warning("The function cannot be used, so a plan takes the configured sizes.")
        function = self.function
        if "start_seconds" not in self.section and function.event_age:
            self.start_seconds = function.event_age
        self.capacity = Capacity(
            self.name,
            workers=self._workers(),
            memory_bytes=int(function.memory_mb * 2**20),
            seconds=function.seconds,
            cpus=function.memory_mb / _MB_PER_CPU,
            region=self.region,
            architecture=function.architecture,
        )
        if options.memory_limit and not self._problem:
            log.warning(f"--memory-limit is ignored: the function has {function.memory_mb} MB.")

    def _assume(self) -> Function:
        limit = self.options.memory_limit
        architecture = self.section.get("architecture", Function.architecture)
        if str(architecture) not in ("x86_64", "arm64"):
            raise Refused(f"aws_lambda.architecture is {architecture!r}: use x86_64 or arm64.")
        return Function(
            memory_mb=limit / 2**20
            if limit
            else self.setting("runtime_memory", Function.memory_mb),
            seconds=self.setting("runtime_timeout", Function.seconds),
            architecture=architecture,
            concurrency=self.options.workers or Function.concurrency,
        )

    def _workers(self) -> int:
        allowed, wanted = self.function.concurrency, self.options.workers
        if wanted and wanted > allowed:
            log.warning(
                f"--workers {wanted} is lowered to {allowed}, which is the function's concurrency."
            )
        return max(1, min(allowed, wanted or int(self.setting("max_workers", allowed))))

    def _describe(self) -> Function:
        name = compat.function_name(self.lithops_backend)
        with self._refusals(name):
            client = self.client("lambda", attempts=3)
            reply = client.get_function(FunctionName=name)
            concurrency = reserved = reply.get("Concurrency", {}).get(
                "ReservedConcurrentExecutions"
            )
            if reserved is None:
                account = client.get_account_settings()["AccountLimit"]
                concurrency = account["UnreservedConcurrentExecutions"]
            events = _event_settings(client, name)
        settings = reply["Configuration"]
        if settings.get("State") in ("Pending", "Failed"):
            raise Refused(
                f"The function {name} is {settings['State']} ({settings.get('StateReason')}): "
                "wait until it is Active, or apply infra/aws again."
            )
        if not concurrency:
            raise Refused(
                f"The function {name} has a concurrency of 0, so nothing would start: reserve "
                "some for it, or ask AWS for a higher quota of concurrent executions."
            )
        return Function(
            name,
            settings["MemorySize"],
            settings["Timeout"],
            settings.get("Architectures", [Function.architecture])[0],
            concurrency,
            reserved is not None,
            events.get("MaximumEventAgeInSeconds"),
            events.get("MaximumRetryAttempts"),
            settings.get("State") == "Inactive",
        )

    @contextlib.contextmanager
    def _refusals(self, name: str) -> Iterator[None]:
        try:
            yield
        except boto_errors.ClientError as error:
            code = error.response["Error"].get("Code")
            status = error.response["ResponseMetadata"].get("HTTPStatusCode")
            if status == 404:
                raise Refused(
                    f"There is no function {name} in {self.region}: apply infra/aws, and give the "
                    "file that it writes as --config. The name follows runtime and runtime_memory."
                ) from error
            if status in (401, 403):
                remedy = "use valid credentials that have the driver policy of infra/aws"
            elif status == 429:
                remedy = "other work uses up its concurrency, so wait, or raise it"
            else:
                remedy = "try again, and check the region and the endpoint"
            raise Refused(
                f"Lambda answers {error.operation_name} of {name} with {code}: {remedy}."
            ) from error
        except (boto_errors.BotoCoreError, ValueError) as error:
            raise Refused(
                f"Lambda cannot be asked about {name} ({one_line(error)}): check the AWS "
                "credentials, the region and the network."
            ) from error

    def check_function(self) -> None:
        if self._problem:
            raise self._problem

    def check(self) -> None:
        self.check_function()
        super().check()

    def ask(self, modules: Sequence[str]) -> dict[str, Any]:
        if self.function.is_inactive:
            self._wake()
        return super().ask(modules)

    def _wake(self) -> None:
        """The first call of an inactive function fails, and makes Lambda restore it."""
        client, name = self.client("lambda", attempts=1), self.function.name
        log.warning(f"The function {name} is inactive: waking it, which can take minutes.")
        with self._refusals(name):
            not_ready = client.exceptions.ResourceNotReadyException
            with contextlib.suppress(not_ready, client.exceptions.ResourceConflictException):
                client.invoke(FunctionName=name, Payload="{}")
            delay = self.poll_seconds
            waiting = {"Delay": delay, "MaxAttempts": _WAKING_SECONDS // delay}
            try:
                waiter = self.client("lambda", attempts=3).get_waiter("function_active_v2")
                waiter.wait(FunctionName=name, WaiterConfig=waiting)
            except boto_errors.WaiterError as error:
                reason = error.last_response.get("Configuration", {}).get("StateReason", error)
                raise Refused(
                    f"The function {name} does not become active ({reason}): check that its image "
                    "still exists, and apply infra/aws again."
                ) from error
        self.function = replace(self.function, is_inactive=False)

    def prepare(self, modules: Sequence[str]) -> None:
        super().prepare(modules)
        self._modules = self._modules.union(modules)

    def adapt(self, executor: FunctionExecutor) -> None:
        compat.route_events(executor, _Session)
        # The configuration is part of each event, and tells the handler what to import.
        executor.config["terrazarr"] = {"modules": sorted(self._modules)}

    def adapt_probe(self, executor: FunctionExecutor) -> None:
        """Wait for the call's answer. An event to a function that cannot start just vanishes."""
        client, name = self.client("lambda", attempts=6), self.function.name

        def invoke(payload: compat.Payload) -> str:
            try:
                with self._refusals(name):
                    event = json.dumps(payload, default=str)
                    reply = client.invoke(FunctionName=name, Payload=event)
                    if "FunctionError" in reply:
                        raise Refused(self._explain_crash(json.load(reply["Payload"])))
            except Refused as problem:
                # Lithops hands on only the error's repr.
                self._probe_problem = str(problem)
                raise
            return reply["ResponseMetadata"]["RequestId"]

        compat.replace_invoke(executor, invoke)

    def _explain_crash(self, error: dict[str, Any]) -> str:
        kind, message = error.get("errorType", ""), str(error.get("errorMessage"))[:300]
        remedy = (
            self.rebuild
            if kind.startswith("Runtime.")
            else f"check that its role may list, read and write s3://{self.work_bucket}"
        )
        return f"The function {self.function.name} fails at once ({kind}: {message}): {remedy}."

    def explain_probe(self, error: BaseException) -> str:
        return self._probe_problem or super().explain_probe(error)


def _event_settings(client: Any, name: str) -> dict[str, Any]:
    default = {"MaximumRetryAttempts": 2}
    try:
        return default | client.get_function_event_invoke_config(FunctionName=name)
    except boto_errors.ClientError as error:
        status = error.response["ResponseMetadata"].get("HTTPStatusCode")
        if status not in (403, 404):
            raise
        return default if status == 404 else {}


class _Session(URLLib3Session):
    """Reaches an endpoint as boto3 would: by its scheme, CA bundle and proxy."""

    def __init__(self, endpoint: str, connections: int) -> None:
        bundle = botocore.session.Session().get_config_variable("ca_bundle")
        super().__init__(
            verify=bundle or os.environ.get("REQUESTS_CA_BUNDLE", True),
            proxies=get_environ_proxies(endpoint),
            max_pool_connections=connections,
        )
        self._scheme = urlsplit(endpoint).scheme

    def send(self, request: Any) -> Any:
        request.url = urlsplit(request.url)._replace(scheme=self._scheme).geturl()
        return super().send(request)
