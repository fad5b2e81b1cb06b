"""Reads a task's part of a GeoTIFF, a mosaic or a stack."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from ...errors import Corrupt
from ...model.grid import Box, Channels
from ...model.source import Layout, Pixels
from ...storage import Meter
from . import tiff
from .files import File, Files
from .image import Image
from .item import BoxIndex, MosaicItem, parse_number

_FILES_KEPT = 64


def open_reader(layout: Layout, read_plans: list[Any], meter: Meter) -> GeoTiffReader:
    # A file under both regions of a task is taken once, in its place in the order.
    numbered = {
        number: MosaicItem(*fields) for read_plan in read_plans for number, *fields in read_plan
    }
    pieces = [piece._replace(box=Box(*piece.box)) for _, piece in sorted(numbered.items())]
    return GeoTiffReader(layout, pieces, meter)


class _Opened:
    """A piece's image and mask, whose headers the first thread to need them reads."""

    def __init__(self, files: Files, piece: MosaicItem) -> None:
        self._files, self._piece = files, piece
        self._lock = threading.Lock()
        self._images: tuple[Image, Image | None] | None = None

    def images(self) -> tuple[Image, Image | None]:
        with self._lock:
            if self._images is None:
                url, mask = self._piece.url, None
                file = self._files.open(url)
                if self._piece.mask:
                    suffix, number = self._piece.mask
                    mask = self._image(self._files.open(url + suffix) if suffix else file, number)
                self._images = self._image(file, 0), mask
            return self._images

    def _image(self, file: File, number: int) -> Image:
        directory = next(itertools.islice(tiff.directories(file), number, None), None)
        image = Image(directory) if directory else None
        if not image or (image.height, image.width) != tuple(self._piece.shape):
            raise Corrupt(f"{file.url} has changed since the run was planned: restore it.")
        return image


class _Part(NamedTuple):
    """What one piece gives to one read."""

    piece: MosaicItem
    region: Box
    bands: list[int]
    """The place of each of its bands among those that are read."""
    pixels: Pixels
    stored: bool


class GeoTiffReader:
    def __init__(self, layout: Layout, pieces: list[MosaicItem], meter: Meter) -> None:
        assert layout.location
        files = Files(layout.location, meter)
        self._layout, self._pieces = layout, pieces
        self._index = BoxIndex([piece.box for piece in pieces])
        self._open = functools.lru_cache(_FILES_KEPT)(lambda n: _Opened(files, pieces[n]))
        self._lock = threading.Lock()
        self._storage = files.locate(layout.location.url)[0]
        self._nodata = parse_number(layout.detail["nodata"])
        self._absent = parse_number(layout.detail["absent"])

    def read(self, channels: Channels, box: Box) -> Pixels | None:
        stacked = len(channels) == 2
        layers, bands = channels[0] if stacked else range(1), channels[-1]
        regions = [
            (number, region)
            for number in self._index.overlapping(box)
            if (piece := self._pieces[number]).layer in layers
            and piece.gives(bands)
            and (region := piece.box.overlap(box))
        ]
        shape = (len(layers), len(bands), *box.shape)
        canvas, stored = None, False
        for batch in _batches(regions, box):
            for part in self._storage.each(lambda item: self._part(*item, bands), batch):
                values, mask = part.pixels
                alone = len(regions) == 1 and part.piece.transparent is None
                if alone and (1, *values.shape) == shape:
                    return (
                        Pixels(values[None] if stacked else values, mask) if part.stored else None
                    )
                stored |= part.stored
                canvas = canvas or _Canvas(shape, self._layout, self._absent, self._nodata)
                canvas.paint(part, part.piece.layer - layers.start, box)
        if canvas is None or not stored:
            return None
        if stacked:
            return Pixels(canvas.values, canvas.mask)
        return Pixels(canvas.values[0], None if canvas.mask is None else canvas.mask[0, 0])

    def _part(self, number: int, region: Box, bands: range) -> _Part:
        piece = self._pieces[number]
        pairs = piece.bands or [(band, band) for band in bands]
        targets = [target - bands.start for target, _ in pairs if target in bands]
        sources = [source for target, source in pairs if target in bands]
        if piece.alpha is not None and piece.alpha not in sources:
            sources.append(piece.alpha)
        with self._lock:
            opened = self._open(number)
        image, mask_image = opened.images()
        top = region.top - piece.box.top + piece.origin[0]
        left = region.left - piece.box.left + piece.origin[1]
        inner = Box(top, left, top + region.shape[0], left + region.shape[1])
        values = np.empty((len(sources), *inner.shape), self._layout.dtype)
        if not (stored := image.read(sources, inner, values, piece.sparse)):
            values[...] = parse_number(piece.sparse)
        mask = np.ones(inner.shape, bool) if self._layout.masked else None
        if mask_image:
            levels = np.zeros((1, *inner.shape), np.uint8)
            mask_image.read([0], inner, levels, "0")
            mask = levels[0] != 0
        if mask is not None:
            if piece.alpha is not None:
                mask &= values[sources.index(piece.alpha)] > 0
            # Sparse zeros that the mask lets through are data.
            stored = stored or bool(mask.any())
        stored = stored or not piece.is_sparse_as(self._absent)
        return _Part(piece, region, targets, Pixels(values[: len(targets)], mask), stored)

    def close(self) -> None:
        self._open.cache_clear()


def _batches(regions: list[tuple[int, Box]], box: Box) -> list[list[tuple[int, Box]]]:
    """Consecutive regions to read side by side, which together are no larger than the box."""
    batches: list[list[tuple[int, Box]]] = []
    room = 0
    for number, region in regions:
        if (area := math.prod(region.shape)) > room:
            batches.append([])
            room = math.prod(box.shape)
        batches[-1].append((number, region))
        room -= area
    return batches


class _Canvas:
    """Pixels of (layer, band, row, column), on which the last valid one stays."""

    def __init__(self, shape: tuple[int, ...], layout: Layout, absent: Any, nodata: Any) -> None:
        self.values = np.full(shape, absent, layout.dtype)
        self.mask = np.zeros((shape[0], 1, *shape[2:]), bool) if layout.masked else None
        self._nodata = nodata
        self._rank = np.zeros(shape, np.uint8)
        """0 where masked or bare, 1 where only the value is invalid, 2 where valid."""

    def paint(self, part: _Part, layer: int, box: Box) -> None:
        rows, cols = part.region.within(box)
        mask, transparent = part.pixels.mask, parse_number(part.piece.transparent or "")
        for band, values in zip(part.bands, part.pixels.values, strict=True):
            valid = np.isfinite(values)
            if self._nodata is not None:
                valid &= values != self._nodata
            rank = valid + np.uint8(1)
            if mask is not None:
                rank *= mask
            best = self._rank[layer, band, rows, cols]
            take = rank >= best
            if transparent is not None:
                take &= ~np.isnan(values) if math.isnan(transparent) else values != transparent
            np.copyto(self.values[layer, band, rows, cols], values, where=take)
            np.copyto(best, rank, where=take)
        if self.mask is not None:
            self.mask[layer, 0, rows, cols] |= mask
