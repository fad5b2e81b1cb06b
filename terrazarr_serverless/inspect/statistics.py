"""A variable's statistics: those that its run stored, or an estimate from a coarse level."""

from __future__ import annotations

import functools
import itertools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from ..errors import Denied
from ..model.grid import ceil_div
from ..model.keys import STATISTICS
from ..model.rule import Encoding
from ..model.source import Variable
from ..pixels.statistics import PERCENTILES, Moments, Tally, percentiles, sample_step
from ..pixels.tile import Tile
from ..storage.zarr_store import ZarrStore
from .pyramid import LevelArray, PyramidVariable, decoding, read_array

ESTIMATE_BYTES = 64 * 2**20

_ALL = slice(None)


@dataclass(frozen=True)
class ChannelStats:
    """Arrays over the channel dimensions."""

    count: np.ndarray
    min: np.ndarray
    max: np.ndarray
    percentiles: np.ndarray
    """With a last dimension for `PERCENTILES`."""

    @property
    def empty(self) -> np.ndarray:
        return self.count == 0

    @property
    def constant(self) -> np.ndarray:
        return (self.count > 0) & (self.min == self.max)


@dataclass(frozen=True)
class VariableStats:
    stats: Mapping[str, Any]
    """Over all channels, in stored units, as the attribute `terrazarr:stats` has them."""
    channels: ChannelStats | None
    """None if the store has lost them."""
    estimated_from: int | None = None
    """The level behind an estimate. None for the statistics of a run, which are exact."""


@functools.lru_cache(maxsize=256)
def summarise(variable: PyramidVariable) -> VariableStats:
    stored = variable.pyramid.attrs.get("terrazarr:stats", {}).get(variable.name)
    return (
        _estimate(variable) if stored is None else VariableStats(stored, _stored_channels(variable))
    )


def _is_stored(variable: PyramidVariable, figure: str) -> bool:
    key = f"{STATISTICS}/{variable.key}_{figure}/zarr.json"
    try:
        return variable.pyramid.storage.stat(key) is not None
    except Denied:  # A published store may keep its _terrazarr folder private.
        return False


def _read(variable: PyramidVariable, figure: str) -> np.ndarray:
    storage, path = variable.pyramid.storage, f"{STATISTICS}/{variable.key}_{figure}"
    with decoding(storage.url_of(path)):
        return read_array(zarr.open_array(ZarrStore(storage), path=path, zarr_format=3))


def _stored_channels(variable: PyramidVariable) -> ChannelStats | None:
    storage, read = variable.pyramid.storage, functools.partial(_read, variable)
    if not _is_stored(variable, "count"):
        logging.getLogger(__name__).warning(
            "%s is missing, so the empty and constant channels of %s are unknown: give the root "
            "of the store, with its _terrazarr folder.",
            storage.url_of(STATISTICS),
            variable.key,
        )
        return None
    count, low, high, ranks = storage.each(read, ("count", "min", "max", "percentiles"))
    return ChannelStats(count, low, high, ranks)


def class_counts(variable: PyramidVariable) -> np.ndarray | None:
    """The stored counts as (channels…, class), or None if the store has lost them."""
    return _read(variable, "class_counts") if _is_stored(variable, "class_counts") else None


def _estimate(variable: PyramidVariable) -> VariableStats:
    small = (layer for layer in variable.level_arrays if layer.array.nbytes <= ESTIMATE_BYTES)
    layer, shape = next(small, variable.level_arrays[-1]), variable.channel_shape
    skip = math.ceil(math.sqrt(layer.array.nbytes / ESTIMATE_BYTES))
    rows, cols = map(functools.partial(_spans, skip), layer.level.shape, layer.chunk)
    height, width = (sum(span.stop - span.start for span in spans) for spans in (rows, cols))
    step = sample_step(math.prod(shape), height, width)
    tallies = {channel: Tally() for channel in np.ndindex(shape)}
    for down, across in itertools.product(rows, cols):
        # A small level is read in one call: its chunks may each hold many channels.
        whole = layer.read((_ALL,) * len(shape), down, across) if skip == 1 else None
        for channel, tally in tallies.items():
            values = layer.read(channel, down, across) if whole is None else whole[channel]
            tally.add(_tile(variable, layer, values), 0, 0, step)
    moments = [tally.moments for tally in tallies.values()]
    samples = [np.concatenate(tally.samples or [np.empty(0)]) for tally in tallies.values()]
    count, low, high, *_ = (np.reshape(column, shape) for column in zip(*moments, strict=True))
    ranks = np.reshape([percentiles(sample) for sample in samples], (*shape, -1))
    total = functools.reduce(Moments.merge, moments)
    seen, native = height * width * len(tallies), variable.native.array.size
    overall = zip(PERCENTILES, percentiles(np.concatenate(samples)), strict=True)
    stats = {
        "count": ceil_div(total.n * native, seen),
        "nan_fraction": 1 - total.n / seen,
        **{key: getattr(total, key) if total.n else None for key in ("min", "max", "mean", "std")},
        "percentiles": {str(rank): None if math.isnan(at) else at for rank, at in overall},
    }
    return VariableStats(stats, ChannelStats(count, low, high, ranks), layer.level.number)


def _spans(skip: int, size: int, chunk: int) -> list[slice]:
    """A whole axis; of a level that is too large even so, every `skip`-th chunk."""
    if skip == 1:
        return [slice(0, size)]
    count = ceil_div(size, chunk)
    chosen = range((count - 1) % skip // 2, count, skip)
    return [slice(at * chunk, min((at + 1) * chunk, size)) for at in chosen]


def _tile(variable: PyramidVariable, layer: LevelArray, values: np.ndarray) -> Tile:
    """An overview's values, on the scale of level 0's stored ones."""
    ranged = Encoding.of(Variable(variable.name, dict(layer.attrs)), np.dtype(values.dtype.name))
    valid = layer.valid(values) & ranged.valid(values)
    if variable.summed(layer) != 1 or layer.packing != variable.native.packing:
        scale, offset = variable.native.packing
        values = (layer.unpack(values / variable.summed(layer)) - offset) / scale
    native_order = values.dtype.newbyteorder("=")
    return Tile(np.ascontiguousarray(values, native_order), (), np.ascontiguousarray(valid))
