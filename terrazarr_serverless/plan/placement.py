"""Where a pyramid lies: its CRS, its north-up transform, and its levels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import pyproj
from affine import Affine

from ..errors import Refused, one_line
from ..model import limits
from ..model.grid import IDENTITY, Axis, Transform, bounds, ceil_div
from ..model.source import Group
from ..options import Options


@dataclass(frozen=True)
class Placement:
    rows: Axis
    cols: Axis
    transform: Transform
    crs: str | None
    """None in pixel space."""


def place(group: Group, options: Options, name: str, notices: list[str]) -> Placement:
    grid = group.grid
    assert grid is not None
    if not (0 < grid.height <= limits.SIDE and 0 < grid.width <= limits.SIDE):
        raise Refused(
            f"{name} has {grid.height} by {grid.width} pixels: each side must have from 1 to "
            f"{limits.SIDE}."
        )
    rows, cols = Axis(grid.height, grid.height), Axis(grid.width, grid.width)
    if group.control_points is not None and options.bbox:
        raise Refused(f"{name} is placed by control points, which --bbox would displace: drop it.")
    if group.control_points is not None and options.crs is None:
        notices.append(
            f"{name} has ground control points and no transform: the pyramid is in pixel space, "
            "and keeps the points."
        )
        placement = Placement(rows, cols, IDENTITY, None)
    elif options.crs == "none":
        # Cells of points keep their place, in whatever units the points have.
        kept = grid.transform if options.resolution else None
        placement = Placement(rows, cols, kept or IDENTITY, None)
    else:
        crs = _checked_crs(options.crs or grid.crs, name)
        placement = _north_up(Placement(rows, cols, _checked_transform(grid.transform, name), crs))
    if options.wrap_longitude:
        placement = _wrapped(placement, name)
    return _cropped(placement, options.bbox, name) if options.bbox else placement


def _checked_crs(crs: str | None, name: str) -> str:
    if crs is None:
        raise Refused(
            f"{name} has no CRS: give it with --crs (such as --crs EPSG:32632), or use "
            "--crs none for a pyramid in pixel space."
        )
    try:
        pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise Refused(
            f"The CRS for {name} is not understood ({one_line(error)[:120]}): give --crs as an "
            "EPSG code, WKT or a PROJ string."
        ) from None
    return crs


def _checked_transform(transform: Transform | None, name: str) -> Transform:
    if transform is None:
        raise Refused(
            f"{name} has no coordinates and no transform, so a CRS cannot place it: add them, or "
            "use --crs none for a pyramid in pixel space."
        )
    if not all(map(math.isfinite, transform)) or Affine(*transform).is_degenerate:
        raise Refused(
            f"The transform of {name} gives its pixels no area: mend it, or use --crs none."
        )
    return transform


def _north_up(placement: Placement) -> Placement:
    a, b, c, d, e, f = placement.transform
    rows, cols = placement.rows, placement.cols
    if b or d:
        return placement
    if a < 0:
        a, c, cols = -a, c + a * cols.size, replace(cols, flipped=True)
    if e > 0:
        e, f, rows = -e, f + e * rows.size, replace(rows, flipped=True)
    return Placement(rows, cols, (a, 0.0, c, 0.0, e, f), placement.crs)


def _wrapped(placement: Placement, name: str) -> Placement:
    a, b, c, d, e, f = placement.transform
    if placement.crs is None or not pyproj.CRS(placement.crs).is_geographic or b or d:
        raise Refused(f"{name} is no grid of longitudes and latitudes: drop --wrap-longitude.")
    width = placement.cols.size
    east = max(math.ceil((180 - c) / a - 0.5 - 1e-6), 0)  # the first column centred from 180° on
    if east >= width or (east == width - 1 and c + east * a < 180):
        return placement
    if east and abs(width * a - 360) > 0.01 * a:
        raise Refused(
            f"{name} spans longitudes {c:g} to {c + width * a:g}, across 180° but not once around "
            "the globe, so wrapping would tear it: drop --wrap-longitude."
        )
    transform = (a, b, c + east * a - 360, d, e, f)
    return replace(placement, cols=replace(placement.cols, first=east), transform=transform)


def _cropped(placement: Placement, bbox: tuple[float, ...], name: str) -> Placement:
    """The whole pixels that the box touches."""
    forward = Affine(*placement.transform)
    a, b, c, d, e, f = (~forward)[:6]
    corners = [(x, y) for x in bbox[0::2] for y in bbox[1::2]]
    spans = []
    for axis, (per_x, per_y, origin) in ((placement.rows, (d, e, f)), (placement.cols, (a, b, c))):
        at = [per_x * x + per_y * y + origin for x, y in corners]
        start, stop = max(math.floor(min(at) + 1e-6), 0), min(math.ceil(max(at) - 1e-6), axis.size)
        if start >= stop:
            extent = bounds(placement.transform, placement.rows.size, placement.cols.size)
            raise Refused(
                f"--bbox lies outside {name}: give a region within "
                f"{','.join(f'{edge:.10g}' for edge in extent)}, in the source's coordinates."
            )
        first = (axis.first + start) % axis.stored_size
        spans.append((start, replace(axis, first=first, size=stop - start)))
    (top, rows), (left, cols) = spans
    a, b, c, d, e, f = placement.transform
    transform = (a, b, c + a * left + b * top, d, e, f + d * left + e * top)
    return Placement(rows, cols, transform, placement.crs)


def level_shapes(height: int, width: int, options: Options) -> tuple[tuple[int, int], ...]:
    possible = [(height, width)]
    while possible[-1] != (1, 1):
        rows, cols = (ceil_div(n, 2) if options.edge == "pad" else n // 2 for n in possible[-1])
        if not (rows and cols):
            break
        possible.append((rows, cols))
    if options.levels is None:
        least = options.min_dimension or options.chunk_size
        return (possible[0], *(shape for shape in possible[1:] if max(shape) >= least))
    if options.levels > len(possible):
        raise Refused(
            f"--levels {options.levels} is too many for {height} by {width} pixels: "
            f"give at most {len(possible)}."
        )
    return tuple(possible[: options.levels])
