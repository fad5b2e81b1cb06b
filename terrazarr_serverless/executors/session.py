"""Opens a backend for as long as a command needs workers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..options import Options
from . import open_backend
from .pool import Pool


@contextlib.contextmanager
def workers(options: Options) -> Iterator[Pool]:
    """Enter it before importing the planner: the workers then start while that loads."""
    with contextlib.closing(open_backend(options)) as backend:
        backend.warm()
        yield Pool(backend)
