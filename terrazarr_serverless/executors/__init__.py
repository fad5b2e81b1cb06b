"""The places where tasks run."""

from __future__ import annotations

from ..options import Options
from .base import Backend

__all__ = ["Backend", "open_backend"]


def open_backend(options: Options) -> Backend:
    if options.config is None and options.backend in (None, "localhost"):
        from .localhost import Localhost

        return Localhost(options)
    from .configured import open_configured

    return open_configured(options)
