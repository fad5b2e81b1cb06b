"""moto's Batch API, with workers. moto alone runs nothing and calls each job a success."""

import json
import threading

import requests

from tests.aws_lambda.serving import Server

_OPERATIONS = (
    "DescribeJobDefinitions",
    "DescribeJobQueues",
    "DescribeJobs",
    "SubmitJob",
    "TerminateJob",
)
OVERRIDES_LIMIT = 8192
QUEUED = "RUNNABLE"
"""The fate of a container that waits for ever. Any other fate is the reason why it failed."""


class BatchService(Server):
    def __init__(self, moto_endpoint, engine):
        self.moto, self.engine = moto_endpoint, engine
        self.requests = []
        """The operation and the body of each."""
        self.throttle = False
        self.quotas = {}
        """It also answers as Service Quotas, with these values by their codes."""
        self._containers = {}
        self._lock = threading.Lock()
        super().__init__(self._respond)

    def bodies(self, operation):
        return [body for name, body in self.requests if name == operation]

    def _respond(self, request):
        body = json.loads(request.body)
        if "QuotaCode" in body:
            return request.reply(200, {"Quota": {"Value": self.quotas[body["QuotaCode"]]}})
        path = request.path.removeprefix("/v1/")
        operation = next((name for name in _OPERATIONS if name.lower() == path), path)
        self.requests.append((operation, body))
        if operation == "SubmitJob" and self.throttle:
            kind = {"x-amzn-errortype": "TooManyRequestsException"}
            return request.reply(429, {"message": "Too Many Requests"}, kind)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        answer = requests.post(self.moto + request.path, request.body, headers=headers, timeout=60)
        if not answer.ok:
            return request.reply(answer.status_code, answer.content)
        reply = answer.json() if answer.content else {}
        with self._lock:
            if operation == "SubmitJob":
                self._start(reply["jobId"], body)
            for job in reply.get("jobs", ()):
                job.update(self._state(self._containers[job["jobId"]]))
        return request.reply(200, reply)

    def _start(self, job_id, job):
        given = job["containerOverrides"]["environment"]
        variables = {variable["name"]: variable["value"] for variable in given}
        if "arrayProperties" not in job:
            self._containers[job_id] = self.engine.start(variables)
        for index in range(job.get("arrayProperties", {}).get("size", 0)):
            child = variables | {"AWS_BATCH_JOB_ARRAY_INDEX": str(index)}
            self._containers[f"{job_id}:{index}"] = self.engine.start(child)

    @staticmethod
    def _state(container):
        if container.fate == QUEUED:
            return {"status": QUEUED}
        if container.fate or container.exit_status:
            reason = container.fate or "Essential container in task exited"
            return {"status": "FAILED", "statusReason": reason}
        return {"status": "RUNNING" if container.exit_status is None else "SUCCEEDED"}
