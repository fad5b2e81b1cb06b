"""The call that asks a worker what it is, before any task goes out.

Drivers of other versions call it too, so its name, argument and keys never change.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import sys
from collections.abc import Sequence
from typing import Any

from ..errors import one_line
from ..version import __version__

PYTHON = "{}.{}".format(*sys.version_info)
CODEC_LIBRARIES = ("numcodecs",)
"""Those whose version decides a shard's bytes."""


def probe(modules: Sequence[str]) -> dict[str, Any]:
    """This process's versions, and why each of `modules` that does not import fails to."""
    missing = {}
    for name in modules:
        try:
            importlib.import_module(name)
        except ImportError as error:
            missing[name] = one_line(error)
    return {
        "version": __version__,
        "python": PYTHON,
        "codecs": {name: importlib.metadata.version(name) for name in CODEC_LIBRARIES},
        "missing": missing,
    }
