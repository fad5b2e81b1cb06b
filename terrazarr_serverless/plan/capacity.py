"""The workers that a plan must fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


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
    poll_seconds: float = 1.0
    """The pause between two looks for the finished calls of remote workers."""

    @property
    def remote(self) -> bool:
        return self.backend != "localhost"

    def storage_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """The driver's options as workers take them: remote ones use their role."""
        return {key: value for key, value in options.items() if key != "profile" or not self.remote}
