"""Ends a run: the statistics, the metadata with the root last, and the sweep."""

from __future__ import annotations

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from ..geozarr.documents import Documents
from ..ledger.ledger import Ledger
from ..ledger.manifest import Layer, Manifest, OutputVariable
from ..ledger.parcel import Parcel, Summary
from ..model.grid import ceil_div
from ..model.keys import ROOT, STATISTICS, join
from ..pixels.statistics import PERCENTILES, Moments, Tally
from ..pixels.table import Table
from ..plan.spec import OutputSpec
from ..plan.stages import BUCKET, Stage
from ..plan.task_grid import last_stage

log = logging.getLogger(__name__)


def commit(ledger: Ledger, manifest: Manifest, spec: OutputSpec, metadata: Documents) -> int:
    """Returns the number of bytes that it wrote."""
    statistics = Documents()
    statistics.group("", {})
    overall: dict[str, dict[str, object]] = {}
    ranks = _percentile_dimension(spec)
    figures: set[str] = set()
    for index, raster in enumerate(spec.rasters):
        layer = manifest.parts[index].layer
        for output, table in _tables(ledger, manifest, index).items():
            overall.setdefault(layer.group, {})[output.name] = table.overall()
            dims = output.own(raster.channel_dims)
            for name, column in table.by_channel().items():
                own = (*dims, ranks) if name == "percentiles" else dims
                figures.add(key := join(layer.group, f"{output.name}_{name}"))
                statistics.values(key, own, column, {})
    for pyramid in spec.pyramids:
        path = pyramid.group.path
        metadata.group(path, {"terrazarr:stats": overall[path]})
        statistics.values(join(path, ranks), (ranks,), np.array(PERCENTILES), {})
        for item in pyramid.group.carried:
            if item.dims == (item.name,) and join(path, item.name) not in figures:
                statistics.values(join(path, item.name), item.dims, item.values, item.attrs)
    objects = {f"{STATISTICS}/{key}": data for key, data in statistics.consolidated().items()}
    objects |= metadata.consolidated()
    # A group's document follows all that lies in it, so the deepest go first and the root last.
    depth = {join(group, ROOT): len(group.split("/")) if group else 0 for group in manifest.groups}
    order = sorted(objects, key=lambda key: -depth.get(key, math.inf))
    for _, keys in groupby(order, depth.get):
        ledger.require_current()
        ledger.storage.each(lambda key: ledger.storage.write(key, objects[key]), keys)
    ledger.sweep()
    return sum(map(len, objects.values()))


def _percentile_dimension(spec: OutputSpec) -> str:
    """A name that no dimension or group of the source has."""
    taken = {name for path in spec.groups for name in path.split("/")}
    taken |= {dim for raster in spec.rasters for dim in raster.channel_dims}
    taken |= {item.name for pyramid in spec.pyramids for item in pyramid.group.carried}
    name = "percentile"
    while name in taken:
        name += "_"
    return name


def _tables(ledger: Ledger, manifest: Manifest, index: int) -> dict[OutputVariable, Table]:
    part = manifest.parts[index]
    layer = part.layer
    tallies: dict[tuple[OutputVariable, tuple[int, ...]], Tally] = defaultdict(Tally)
    with_data: Counter[OutputVariable] = Counter()
    blanked: Counter[OutputVariable] = Counter()
    for name in {str(last_stage(layer, part.windows)), *([BUCKET] if layer.cloud else [])}:
        for plane, summary in _summaries(ledger, Stage(manifest, name), index):
            tallies[plane].merge(summary.moments, summary.sample)
            with_data[plane[0]] += summary.with_data
            blanked[plane[0]] += summary.blanked
    positions = layer.cloud.placed if layer.cloud else math.prod(layer.levels[0])
    tables = {out: Table(out.own(layer.channel_shape), positions) for out in layer.outputs}
    for output, channel in layer.planes(tuple(map(range, layer.channel_shape))):
        tally = tallies.pop((output, channel), Tally())
        moments, sample = tally.moments, np.concatenate(tally.sample(output.rule.native.dtype))
        if output.is_mask or layer.has_zero_background(output, channel):
            moments, sample = _with_zeros(layer, output, moments, sample)
        tables[output].add(output.own(channel), moments, sample)
    for output in layer.outputs:
        if 2 * blanked[output] > with_data[output] and not output.is_mask:
            log.warning(
                f"--min-valid {output.rule.min_valid:g} blanked {blanked[output]} of the "
                f"{with_data[output]} pixels with data in the top level of "
                f"{join(layer.group, output.name)}. --min-valid 0 keeps them all."
            )
    return tables


def _summaries(
    ledger: Ledger, grid: Stage, index: int
) -> Iterator[tuple[tuple[OutputVariable, tuple[int, ...]], Summary]]:
    """What the parcels of one map say of each plane of a layer."""
    numbers = (grid.offsets[index] + np.flatnonzero(grid.occupied(index))).tolist()

    def read(number: int) -> list[Summary]:
        return list(Parcel(ledger.storage, ledger.parcel_key(grid.name, number)).summaries())

    for task, summaries in zip(
        map(grid.task, numbers), ledger.storage.each(read, numbers), strict=True
    ):
        yield from zip(task.part.layer.planes(task.region[0]), summaries, strict=True)


def _with_zeros(
    layer: Layer, output: OutputVariable, moments: Moments, sample: np.ndarray
) -> tuple[Moments, np.ndarray]:
    """Count the valid zeros that no task had to look at."""
    sampled = math.prod(ceil_div(size, output.sample_step) for size in layer.levels[0])
    zeros = Moments(math.prod(layer.levels[0]) - moments.n)
    return moments.merge(zeros), np.pad(sample, (0, sampled - sample.size))
