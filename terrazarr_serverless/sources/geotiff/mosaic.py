"""Puts tiles on one grid, or says why they do not fit."""

from __future__ import annotations

import dataclasses
import math
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from affine import Affine

from ...errors import Refused
from ...model import limits
from ...model.grid import Box
from ...options import Options
from .header import Band, Contents, Header
from .item import BoxIndex, MosaicItem, same_nodata

TOLERANCE = 0.01
"""How far, in pixels, a tile's corner may lie off the grid."""
_READ_BYTES = 64 * 2**20


@dataclass
class Mosaic:
    """A raster and the files that make it, in rising priority. One GeoTIFF is a mosaic of one."""

    header: Header
    pieces: list[MosaicItem]
    contents: list[Contents]
    """Of each piece's file."""
    labels: list[str] | None = None
    """Of the layers, if this is a stack."""

    def __post_init__(self) -> None:
        if max(self.header.shape) > limits.SIDE:
            raise Refused(
                f"The mosaic would be {self.header.shape[1]:,} by {self.header.shape[0]:,} pixels, "
                f"over the limit of {limits.SIDE:,} a side: look for a tile that lies astray."
            )

    @property
    def masked(self) -> bool:
        return any(piece.masked for piece in self.pieces)

    def block(self) -> tuple[tuple[int, int, int], float]:
        """The bands, rows and columns that are best read together, and the overread.

        Where the files' blocks lie on no common grid, each read also takes blocks that its
        neighbours take. Reads of several blocks a side keep their share small.
        """
        blocks = [
            tuple(map(min, contents.block, piece.shape))
            for piece, contents in zip(self.pieces, self.contents, strict=True)
        ]
        largest = max(blocks, key=math.prod)
        ragged = [
            not all(
                _lines_up(piece, block[axis], axis, largest[axis])
                for piece, block in zip(self.pieces, blocks, strict=True)
            )
            for axis in (0, 1)
        ]
        depth = self._depth()
        pixel_bytes = depth * np.dtype(self.header.dtype).itemsize
        for factor in (4, 3, 2, 1):
            rows, cols = (n * factor if off else n for n, off in zip(largest, ragged, strict=True))
            if rows * cols * pixel_bytes <= _READ_BYTES:
                break
        return (depth, rows, cols), (1 + 1 / factor) ** sum(ragged)

    def _depth(self) -> int:
        apart = all(contents.bands_apart for contents in self.contents)
        if apart and all(piece.alpha is None for piece in self.pieces):
            return 1
        count = len(self.header.bands)
        groups = {tuple(band for band, _ in piece.bands) for piece in self.pieces if piece.bands}
        depth = max(map(len, groups), default=count)
        # A VRT may take each few bands from a file of their own.
        return depth if all(group[0] // depth == group[-1] // depth for group in groups) else count

    def gap(self) -> tuple[int, int] | None:
        """A row and a column that some channel has no tile for."""
        height, width = self.header.shape
        groups: dict[tuple[int, int], list[Box]] = {}
        count = len(self.header.bands) if any(piece.bands for piece in self.pieces) else 1
        for piece in self.pieces:
            for band in [target for target, _ in piece.bands] if piece.bands else range(count):
                groups.setdefault((piece.layer, band), []).append(piece.box)
        if len(groups) < count:
            return 0, 0
        for boxes in groups.values():
            index = BoxIndex(boxes)
            # A gap's first row is the raster's, or the one below some tile.
            for row in sorted({0, *(box.bottom for box in boxes)} - {height}):
                reach = 0
                crossed = (boxes[n] for n in index.overlapping(Box(row, 0, row + 1, width)))
                for left, right in sorted((box.left, box.right) for box in crossed):
                    if left <= reach:
                        reach = max(reach, right)
                if reach < width:
                    return row, reach
        return None


def _lines_up(piece: MosaicItem, block: int, axis: int, step: int) -> bool:
    """Whether no multiple of `step` runs through one of the piece's blocks."""
    start, stop = piece.box[axis], piece.box[axis + 2]
    cuts = range(start - start % step + step, stop, step)[:2]
    return all((cut - start + piece.origin[axis]) % block == 0 for cut in cuts)


def assemble(tiles: Iterable[tuple[Header, Contents]], options: Options) -> Mosaic:
    """Tiles in rising priority as one raster, or with --stack as its layers."""
    first: Header | None = None
    pieces: list[MosaicItem] = []
    contents, origins = [], []
    for header, stored in tiles:
        if first is None:
            first = shared = header
            box = Box(0, 0, *header.shape)
        else:
            _check_alike(first, shared, header, options)
            box, shared = _place(first, header, options), _in_common(shared, header)
        layer = len(pieces) if options.stack else 0
        own: dict[str, Any] = {"alpha": header.alpha, "mask": stored.mask, "sparse": header.sparse}
        pieces.append(MosaicItem(header.url, box, header.shape, layer=layer, **own))
        contents.append(stored)
        origins.append((header.transform.c, header.transform.f) if header.transform else (0, 0))
    boxes = [piece.box for piece in pieces]
    if len(boxes) > 1 and len(set(boxes)) == 1 and not options.stack:
        raise Refused(
            f"The {len(boxes)} files, such as {pieces[0].url}, all cover the same ground, so they "
            "are no mosaic: give --stack DIM to make each a channel."
        )
    tops, lefts, bottoms, rights = zip(*boxes, strict=True)
    top, left = min(tops), min(lefts)
    if transform := shared.transform:
        transform = _moved(transform, top, left)
        if transform.b == transform.d == 0:
            # The outermost tiles' own edges, free of rounding.
            x, y = origins[lefts.index(left)][0], origins[tops.index(top)][1]
            transform = Affine(transform.a, 0, x, 0, transform.e, y)
    shape = max(bottoms) - top, max(rights) - left
    pieces = [
        piece._replace(box=Box(box.top - top, box.left - left, box.bottom - top, box.right - left))
        for piece, box in zip(pieces, boxes, strict=True)
    ]
    labels = _labels([piece.url for piece in pieces]) if options.stack else None
    return Mosaic(
        dataclasses.replace(shared, shape=shape, transform=transform), pieces, contents, labels
    )


def _moved(transform: Affine, row: int, col: int) -> Affine:
    a, b, c, d, e, f = transform[:6]
    return Affine(a, b, a * col + b * row + c, d, e, d * col + e * row + f)


def _labels(urls: list[str]) -> list[str]:
    """File names, with as much of their paths as tells them apart."""
    names = [posixpath.basename(url) for url in urls]
    if len(set(names)) < len(names):
        shared = len(posixpath.commonprefix([url.split("/")[:-1] for url in urls]))
        names = ["/".join(url.split("/")[shared:]) for url in urls]
    if len(set(names)) < len(names):
        twice = next(url for number, url in enumerate(urls) if url in urls[:number])
        raise Refused(f"{twice} is named twice in the stack: remove one of the two.")
    return names


def differ(
    first: Header, other: Header, what: str, values: tuple[Any, Any], remedy: str
) -> NoReturn:
    raise Refused(
        f"{other.url} differs from {first.url} in {what} ({values[1]}, not {values[0]}): {remedy}."
    )


def _check_alike(first: Header, shared: Header, other: Header, options: Options) -> None:
    # --crs supplies a CRS that some tiles lack. It does not make two that differ the same.
    crs = shared.crs
    if crs is not other.crs and (crs != other.crs if crs and other.crs else not options.crs):
        names = [each.to_string()[:60] if each else "none" for each in (crs, other.crs)]
        remedy = "warp the tiles to one grid" if crs and other.crs else "give --crs"
        differ(first, other, "CRS", (names[0], names[1]), remedy)
    remedy = "leave it out, or rewrite it to match"
    if other.dtype != first.dtype:
        differ(first, other, "dtype", (first.dtype, other.dtype), remedy)
    if len(other.bands) != len(first.bands):
        differ(first, other, "the number of bands", (len(first.bands), len(other.bands)), remedy)
    if other.alpha != first.alpha:
        alphas = ["none" if each is None else each + 1 for each in (first.alpha, other.alpha)]
        differ(first, other, "the alpha band", (alphas[0], alphas[1]), remedy)
    for number, (ours, theirs) in enumerate(zip(first.bands, other.bands, strict=True), 1):
        packing = (ours.scale, ours.offset), (theirs.scale, theirs.offset)
        if packing[0] != packing[1]:
            differ(first, other, f"the scale and offset of band {number}", packing, remedy)
        if options.nodata is None and not same_nodata(ours.nodata, theirs.nodata):
            differ(first, other, "nodata", (ours.nodata, theirs.nodata), "give --nodata")
        if _colours(ours) != _colours(theirs):
            raise Refused(f"{other.url} differs from {first.url} in its palette: {remedy}.")
        if ours.name and theirs.name and ours.name != theirs.name:
            sets = [{band.name for band in each.bands} for each in (first, other)]
            if sets[0] == sets[1]:
                differ(first, other, "the order of bands", (ours.name, theirs.name), remedy)


def _colours(band: Band) -> list[tuple[int, ...]]:
    """Without opacity, which GDAL derives from nodata."""
    return [colour[:3] for colour in (band.palette or {}).values()]


def _place(first: Header, other: Header, options: Options) -> Box:
    """Where `other` lies among the pixels of `first`."""
    height, width = other.shape
    ours, theirs = first.transform, other.transform
    if ours is None or theirs is None or ours.is_degenerate:
        if options.stack and ours == theirs and _points(first) == _points(other):
            if first.shape != other.shape:
                differ(first, other, "size", (first.shape, other.shape), "leave it out")
            return Box(0, 0, height, width)
        raise Refused(
            f"{(other if theirs is None else first).url} has no transform, so it has no place "
            "among the other files: warp it to their grid, or leave it out."
        )
    inverse = ~Affine(ours.a, ours.b, 0, ours.d, ours.e, 0)

    def pixel(x: float, y: float) -> complex:
        return complex(inverse.a * x + inverse.b * y, inverse.d * x + inverse.e * y)

    drift = abs(pixel(theirs.a, theirs.d) - 1) * width, abs(pixel(theirs.b, theirs.e) - 1j) * height
    remedy = "warp the tiles to one grid, as gdalwarp -tap does"
    if not max(drift) <= TOLERANCE:
        turned = any((ours.b, ours.d, theirs.b, theirs.d))
        sizes = [(t.a, t.b, t.d, t.e) if turned else (t.a, t.e) for t in (ours, theirs)]
        what = "pixel size or rotation" if turned else "pixel size"
        differ(first, other, what, (sizes[0], sizes[1]), remedy)
    corner = pixel(theirs.c - ours.c, theirs.f - ours.f)
    top, left = (round(n) if abs(n) < 2**53 else 0 for n in (corner.imag, corner.real))
    if not (off := abs(corner - complex(left, top))) <= TOLERANCE:
        raise Refused(
            f"{other.url} differs from {first.url} in alignment (it lies {off:.2g} of a pixel "
            f"off the grid): {remedy}."
        )
    return Box(top, left, top + height, left + width)


def _points(header: Header) -> list[tuple[float, ...]]:
    return [(point.row, point.col, point.x, point.y) for point in header.gcps]


def _in_common(shared: Header, other: Header) -> Header:
    """Only what every tile says is true of the whole."""
    if shared.tags == other.tags and shared.bands == other.bands and shared.crs:
        return shared
    bands = tuple(
        dataclasses.replace(
            ours,
            name=ours.name if ours.name == theirs.name else "",
            units=ours.units if ours.units == theirs.units else "",
            tags=_common_tags(ours.tags, theirs.tags),
        )
        for ours, theirs in zip(shared.bands, other.bands, strict=True)
    )
    tags = _common_tags(shared.tags, other.tags)
    return dataclasses.replace(shared, bands=bands, tags=tags, crs=shared.crs or other.crs)


def _common_tags(ours: dict[str, str], theirs: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in ours.items() if theirs.get(name) == value}
