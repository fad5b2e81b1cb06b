"""The workers that a plan must fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..errors import Refused
from ..storage import Location

NETWORKS = ("nat", "s3_endpoint", "public")
"""How a container on Fargate reaches S3 and its image."""


@dataclass(frozen=True)
class Capacity:
    backend: str
    workers: int
    """Tasks that may run at once."""
    memory_bytes: int
    """What one task may use."""
    seconds: float
    """How long one task may run."""
    cpus: float = 1.0
    """Cores of one worker."""
    region: str | None = None
    architecture: str = "x86_64"
    network: str | None = None
    """One of NETWORKS, on AWS Batch."""

    @property
    def remote(self) -> bool:
        return self.backend != "localhost"

    @property
    def starts_containers(self) -> bool:
        """Whether each task waits, and pays, for a container of its own."""
        return self.backend in ("aws_batch", "k8s")

    def require_reach(self, location: Location) -> None:
        """Refuse a place that the workers could not read or write."""
        if self.remote and location.scheme not in ("s3", "http", "https"):
            what = "the local path" if location.scheme == "file" else "the store"
            raise Refused(
                f"Workers on {self.backend} cannot reach {what} {location.url}: use s3:// URLs, "
                "or --backend localhost."
            )

    def storage_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """The driver's options as workers take them: remote ones use their role."""
        return {key: value for key, value in options.items() if key != "profile" or not self.remote}
