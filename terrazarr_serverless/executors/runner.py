"""The parent of this machine's workers: `python -m … PIPE WORKERS`.

It leads a process group, and kills that group the moment the driver's end of the pipe closes,
which the kernel sees to however the driver ends.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
from collections import deque
from multiprocessing.connection import Connection, wait
from typing import Any

from lithops.worker import function_handler

from ..worker import preload


def serve(pipe: Connection, workers: int) -> None:
    fork = multiprocessing.get_context("fork")
    waiting: deque[dict[str, Any]] = deque()
    running: dict[Any, tuple[Any, tuple[str, str]]] = {}
    while True:
        while waiting and len(running) < workers:
            payload = waiting.popleft()
            process = fork.Process(target=_work, args=(pipe, payload))
            process.start()
            running[process.sentinel] = process, (payload["job_key"], payload["call_ids"][0])
        for ready in wait([pipe, *running]):
            if ready is not pipe:
                process, call = running.pop(ready)
                process.join()
                pipe.send((call, process.exitcode))
                process.close()
            elif isinstance(message := pipe.recv(), list):
                preload(message)
            else:
                waiting.extend(_calls(message))


def _calls(job: dict[str, Any]) -> list[dict[str, Any]]:
    """A job's payload as one for each call, like those that a function receives."""
    single = {"worker_processes": 1, "log_level": "ERROR"}
    return [
        {**job, **single, "call_ids": [call], "data_byte_ranges": [span]}
        for call, span in zip(job["call_ids"], job["data_byte_ranges"], strict=True)
    ]


def _work(pipe: Connection, payload: dict[str, Any]) -> None:
    pipe.close()
    function_handler(payload)


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    except (EOFError, ConnectionError):
        os.killpg(0, signal.SIGKILL)
