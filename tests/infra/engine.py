"""Runs the image's entry point in subprocesses, in place of a container engine."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.aws_lambda.sandbox import GUARDED_PATH

_DOCKERFILE = (Path(__file__).parents[2] / "Dockerfile").read_text()
ENTRY_POINT = json.loads(_DOCKERFILE.partition("\nENTRYPOINT ")[2].splitlines()[0])


class Container:
    """One that has a `process`, or one that never ran, for the reason `fate`."""

    def __init__(self, process=None, fate=None):
        self.process, self.fate = process, fate

    @property
    def exit_status(self):
        return self.process.poll() if self.process else None

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Engine:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {}
        """What workers have in place of this process's AWS variables."""
        self.fates = {}
        """By a container's number, from 0: what happens to it instead of running."""
        self.containers = []

    def start(self, variables):
        number = len(self.containers)
        container = Container(fate=self.fates.get(number))
        self.containers.append(container)
        if container.fate is None:
            home = self.folder / f"container-{number}"
            home.mkdir()
            inherited = {name: value for name, value in os.environ.items() if name[:4] == "AWS_"}
            own = {"HOME": str(home), "TMPDIR": str(home), "PYTHONPATH": GUARDED_PATH}
            with (home / "log").open("w") as log:
                container.process = subprocess.Popen(
                    [sys.executable, "-m", "terrazarr_serverless.runtime.entry"],
                    env=inherited | own | self.environment | variables,
                    cwd=home,
                    stdout=log,
                    stderr=log,
                )
        return container

    def close(self):
        for container in self.containers:
            container.kill()
