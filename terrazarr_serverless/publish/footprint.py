"""Where a pyramid lies in longitude and latitude."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import pyproj

from ..inspect.pyramid import Pyramid

Box = tuple[float, float, float, float]
"""West, south, east and north. West is above east across the antimeridian."""


@functools.lru_cache(maxsize=16)
def to_degrees(crs: str | None) -> pyproj.Transformer | None:
    """None where there is no way to the Earth: in pixel space, on a site's grid, on Mars."""
    try:
        return pyproj.Transformer.from_crs(crs, "OGC:CRS84", always_xy=True) if crs else None
    except pyproj.exceptions.ProjError:
        return None


def footprint(pyramids: Sequence[Pyramid]) -> Box | None:
    boxes = [box for pyramid in pyramids if (box := _box(pyramid))]
    if len(set(boxes)) < 2:
        return boxes[0] if boxes else None
    wests, souths, easts, norths = zip(*boxes, strict=True)
    if any(west > east for west, east in zip(wests, easts, strict=True)):
        return -180, min(souths), 180, max(norths)
    return min(wests), min(souths), max(easts), max(norths)


def _box(pyramid: Pyramid) -> Box | None:
    if (degrees := to_degrees(pyramid.crs)) is None:
        return None
    west, south, east, north = box = degrees.transform_bounds(*pyramid.levels[0].bounds, 101)
    if not all(map(math.isfinite, box)):
        # The grid's border lies off the globe, as that of a geostationary image does.
        return -180, -90, 180, 90
    if east - west >= 360 - 1e-6:
        west, east = -180, 180
    elif west < -180 or east > 180:
        west, east = (west + 180) % 360 - 180, 180 - (180 - east) % 360
    return round(west, 7), round(max(south, -90), 7), round(east, 7), round(min(north, 90), 7)


def geometry(box: Box) -> dict[str, Any]:
    """GeoJSON, cut in two at the antimeridian."""
    west, south, east, north = box
    spans = [(west, east)] if west <= east else [(west, 180), (-180, east)]
    rings = [[[[w, south], [e, south], [e, north], [w, north], [w, south]]] for w, e in spans]
    if len(rings) == 1:
        return {"type": "Polygon", "coordinates": rings[0]}
    return {"type": "MultiPolygon", "coordinates": rings}
