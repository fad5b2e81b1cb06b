"""A simulated function service behind Lithops' real executor, FaaS invoker and monitor.

Three things stand in: the work, which only leaves its record; the Invoke API; and the bucket
of Lithops' job files, which is a dict.
"""

import heapq
import itertools
import json
import os
import pickle
import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import lithops
from lithops.storage import utils as keys

from terrazarr_serverless.driver.conversion import Conversion
from terrazarr_serverless.executors import compat
from terrazarr_serverless.executors.aws_lambda import AwsLambda
from terrazarr_serverless.executors.base import Backend
from terrazarr_serverless.ledger.ledger import Ledger, LedgerId
from terrazarr_serverless.ledger.parcel import ParcelWriter, Summary
from terrazarr_serverless.model import jsonio
from terrazarr_serverless.pixels.statistics import Moments
from terrazarr_serverless.plan.capacity import Capacity
from terrazarr_serverless.worker.protocol import Outcome

_LISTED_KEY_SECONDS = 0.00015
"""What each key adds to a listing, in the server and in botocore's parser."""
_USAGE = {"bytes_read": 1, "bytes_written": 1, "gets": 1, "puts": 1, "task_seconds": 0}
_RESULT = pickle.dumps(asdict(Outcome(_USAGE)))


class Bucket:
    """What Lithops' driver asks of a storage backend. Each executor has its own."""

    def __init__(self, fleet: "Fleet") -> None:
        self._fleet = fleet
        self._folders: dict[str, dict[str, bytes]] = defaultdict(dict)

    def folder(self, key: str) -> dict[str, bytes]:
        return self._folders["/".join(key.split("/")[:2])]

    def put_object(self, bucket: str, key: str, body: bytes) -> None:
        self._fleet.request()
        self.folder(key)[key] = body

    def get_object(self, bucket: str, key: str, *_: Any) -> bytes:
        self._fleet.request()
        if (body := self.folder(key).get(key)) is None:
            raise keys.StorageNoSuchKeyError(bucket, key)
        return body

    def list_keys(self, bucket: str, prefix: str) -> list[str]:
        folders = [files for name, files in self._folders.copy().items() if name.startswith(prefix)]
        found = [key for files in folders for key in files.copy()]
        for start in range(0, len(found) + 1, 1000):
            self._fleet.lists += 1
            self._fleet.request(_LISTED_KEY_SECONDS * min(len(found) - start, 1000))
        return found


class Fleet(Backend):
    """Tasks last `seconds` ± 50 %. The first of each worker is cut short, as in mid-run."""

    wave, batch = AwsLambda.wave, AwsLambda.batch
    poll_seconds, start_seconds = AwsLambda.poll_seconds, AwsLambda.start_seconds

    def __init__(self, workers: int, seconds: float, latency: float) -> None:
        self.capacity = Capacity("aws_lambda", workers, 2**31, 900)
        self._seconds, self._latency = seconds, latency
        self._random, self._numbers = random.Random(0), itertools.count()
        self._running: list[tuple[float, int, float, Bucket, tuple[str, ...], dict[str, Any]]] = []
        self._changed = threading.Condition()
        self._closed = False
        self._originals: dict[tuple[str, int], str] = {}
        self.lists = self.most_running = 0
        self._thread = threading.Thread(target=self._finish_tasks, daemon=True)
        self._thread.start()

    @property
    def running(self) -> int:
        return len(self._running)

    def request(self, more: float = 0) -> None:
        if self._latency:
            time.sleep(self._latency + more)

    def prepare(self, modules: Sequence[str]) -> None:
        pass

    def executor(self) -> lithops.FunctionExecutor:
        handler = _Handler(self, bucket := Bucket(self))
        general = {"backend": "localhost", "storage": "localhost", "data_cleaner": False}
        config = {
            "lithops": general | {"monitoring_interval": self.poll_seconds},
            "localhost": {"runtime": sys.executable, "invoke_pool_threads": 64},
        }
        # A real one asks STS who it is, and S3 for its bucket.
        self.request(self._latency)
        executor = compat.new_executor(config, self.capacity.seconds, handler)
        executor.storage.storage_handler = bucket
        return executor

    def invoke(self, bucket: Bucket, payload: dict[str, Any]) -> str:
        # The request, and the four that Lithops' worker makes before it starts the task.
        self.request(4 * self._latency)
        if key := payload["data_key"]:
            first, last = payload["data_byte_ranges"][0]
            data = bucket.folder(key)[key][first : last + 1]
        else:
            (data,) = payload["data_byte_strs"]
        name = payload["executor_id"], payload["job_id"], payload["call_ids"][0]
        with self._changed:
            number, now = next(self._numbers), time.time()
            started = keys.create_init_key(*name, str(number))
            bucket.folder(started)[started] = b""
            seconds = self._seconds * self._random.uniform(0.5, 1.5)
            seconds *= self._random.random() if number < self.capacity.workers else 1
            task = now + seconds, number, now, bucket, name, pickle.loads(data)["call"]
            heapq.heappush(self._running, task)
            self.most_running = max(self.most_running, self.running)
            self._changed.notify()
        return f"activation-{number}"

    def _finish_tasks(self) -> None:
        while not self._closed:
            with self._changed:
                if (wait := self._running[0][0] - time.time() if self._running else 0.1) > 0:
                    self._changed.wait(min(wait, 0.1))
                    continue
                end, number, start, bucket, name, call = heapq.heappop(self._running)
            self._work(call)
            status = {"type": "__end__", "exception": False, "activation_id": str(number)}
            status |= {"worker_start_tstamp": start, "worker_end_tstamp": end}
            status |= {"result": str(_RESULT), "func_result_size": len(_RESULT)}
            key = keys.create_status_key(*name)
            bucket.folder(key)[key] = json.dumps(status).encode()

    def _work(self, call: dict[str, Any]) -> None:
        ledger = Ledger(self._output.open(), jsonio.load(LedgerId, call["ledger"]))
        task = call["task"]["kind"]["name"], call["task"]["name"]
        if task[0] == self._last_stage:
            parcel = ParcelWriter(ledger.storage, ledger.summary_key(*task))
            parcel.add_summary(Summary(Moments(), {}, None, 0, 0))
            parcel.seal()
            parcel.upload.commit()
        # Most records are links to an earlier one: writing each would starve the driver's threads.
        path = ledger.storage.url_of(ledger.record_key(*task, call["digest"]))
        if original := self._originals.get(batch := (task[0], call["task"]["cell"] // 1000)):
            os.link(original, path)
        else:
            ledger.write_record(*task, call["digest"], [], _USAGE)
            self._originals[batch] = path

    def serve(self, conversion: Conversion) -> None:
        self._output, self._last_stage = conversion.output, conversion.plan.stages[-1].name

    def close(self) -> None:
        self._closed = True
        self._thread.join()


class _Handler:
    """What Lithops' FaaS invoker asks of a compute handler."""

    def __init__(self, fleet: Fleet, bucket: Bucket) -> None:
        self.invoke = lambda payload: fleet.invoke(bucket, payload)
        self.pre_invoke = self.clear = lambda *_: None
        self.get_backend_type = lambda: "faas"

    def get_runtime_info(self) -> dict[str, Any]:
        return {"runtime_name": "python3", "runtime_memory": None, "max_workers": 10**9}
