"""Tells points from rasters, and has either described."""

from __future__ import annotations

from typing import Any

from ..model.source import Source
from ..options import Options
from ..sources import detect
from ..storage import Meter
from .describe import describe as describe_points


def describe(data: Any, options: Options, meter: Meter) -> Source:
    if options.resolution:
        return detect.describe(data, options, meter, describe_points)
    return detect.describe(data, options, meter)
