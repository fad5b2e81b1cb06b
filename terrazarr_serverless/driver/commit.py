"""Ends a run: the statistics, the metadata with the root last, and the mark of its turn."""

from __future__ import annotations

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from ..errors import Replaced
from ..geozarr.documents import Documents
from ..ledger.ledger import COMMITTED, LISTING, Ledger, read_manifest
from ..ledger.parcel import Parcel, Summary
from ..model.grid import ceil_div
from ..model.keys import ROOT, STATISTICS, join
from ..model.layer import Layer, OutputVariable
from ..pixels.statistics import FINEST_HANDED_ON, PERCENTILES, Moments, Tally, sample_dtype
from ..pixels.table import Table
from ..plan.planner import Plan
from ..plan.prepass import prepass_of
from ..plan.spec import OutputSpec
from ..plan.stages import WINDOWS, Stage
from . import clearing
from .changes import pack_listing

Plane = tuple[OutputVariable, tuple[int, ...]]

log = logging.getLogger(__name__)


def commit(ledger: Ledger, plan: Plan, metadata: Documents, replaces: bool) -> int:
    """Returns the number of bytes that it wrote."""
    manifest, storage = plan.manifest, ledger.storage
    statistics = _with_statistics(ledger, plan, metadata).consolidated()
    objects = {f"{STATISTICS}/{key}": data for key, data in statistics.items()}
    objects |= metadata.consolidated()

    def write(key: str) -> int:
        if replaces and storage.read_if_present(key) == objects[key]:
            return 0
        storage.write(key, objects[key])
        return len(objects[key])

    # Chunks go before the documents that tell of them, the deepest groups next, and the root last.
    depth = {join(group, ROOT): len(group.split("/")) if group else 0 for group in manifest.groups}
    ranks = {key: (key.endswith(ROOT), -depth.get(key, math.inf)) for key in objects}
    written = 0
    for _, keys in groupby(sorted(objects, key=ranks.__getitem__), ranks.get):
        ledger.require_current()
        written += sum(storage.each(write, keys))
    _require_own_root(ledger, objects[ROOT])
    if manifest.prunes:
        clearing.prune(ledger, plan, objects.keys())
    if manifest.format > 1:
        storage.write(LISTING, pack_listing(plan.files))
        storage.write(COMMITTED, manifest.turn.encode())
    return written


def _require_own_root(ledger: Ledger, root: bytes) -> None:
    """On S3 a put may be held up until another run has taken over, whose store must not open."""
    try:
        ledger.require_current()
    except Replaced:
        storage = ledger.storage
        now = read_manifest(storage) if storage.remote else None
        if (
            now
            and now.run != ledger.id.run
            and (now.void or now.edition == 1)
            and storage.read_if_present(COMMITTED) != now.turn.encode()
            and storage.read_if_present(ROOT) == root
        ):
            storage.delete([ROOT])
        raise


def _with_statistics(ledger: Ledger, plan: Plan, metadata: Documents) -> Documents:
    """Adds the overall figures to `metadata`, and gives the store of those by channel."""
    manifest, spec = plan.manifest, plan.spec
    statistics = Documents()
    statistics.group("", {})
    overall: dict[str, dict[str, object]] = {}
    ranks = _percentile_dimension(spec)
    figures: set[str] = set()
    for index, raster in enumerate(spec.rasters):
        layer = manifest.parts[index].layer
        for output, table in _tables(ledger, plan, index).items():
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
    return statistics


def _percentile_dimension(spec: OutputSpec) -> str:
    """A name that no dimension or group of the source has."""
    taken = {name for path in spec.groups for name in path.split("/")}
    taken |= {dim for raster in spec.rasters for dim in raster.channel_dims}
    taken |= {item.name for pyramid in spec.pyramids for item in pyramid.group.carried}
    name = "percentile"
    while name in taken:
        name += "_"
    return name


def _tables(ledger: Ledger, plan: Plan, index: int) -> dict[OutputVariable, Table]:
    part = plan.manifest.parts[index]
    layer, prepass = part.layer, prepass_of(part.layer, part.windows)
    stages = [stage for stage in plan.stages if index in stage.grids]
    # The moments and the sample each come from the last stage that has them whole.
    counted = sampled = stages[0] if prepass and prepass.has_statistics else stages[-1]
    finest = min(output.sample_step for output in layer.outputs)
    if counted.kind.depth and finest < FINEST_HANDED_ON and ledger.id.format > 1:
        sampled = next(stage for stage in stages if stage.kind == WINDOWS)
    tallies: dict[Plane, Tally] = defaultdict(Tally)
    with_data: Counter[OutputVariable] = Counter()
    blanked: Counter[OutputVariable] = Counter()
    for stage in dict.fromkeys((counted, sampled, stages[-1])):
        for plane, summary in _summaries(ledger, stage, index, finest & -finest):
            step = plane[0].sample_step & -plane[0].sample_step
            sample = {n: piece for n, piece in summary.sample.items() if n >= step}
            moments = summary.moments if stage is counted else Moments()
            tallies[plane].merge(moments, sample if stage is sampled else {})
            with_data[plane[0]] += summary.with_data * (stage is stages[-1])
            blanked[plane[0]] += summary.blanked * (stage is stages[-1])

    positions = prepass.positions if prepass else math.prod(layer.levels[0])
    tables = {out: Table(out.own(layer.channel_shape), positions) for out in layer.outputs}
    for output, channel in layer.planes(tuple(map(range, layer.channel_shape))):
        tally = tallies.pop((output, channel), Tally())
        pieces = [*tally.take_sample().values()]
        moments = tally.moments
        values = np.concatenate(pieces or [np.empty(0, sample_dtype(output.rule.native.dtype))])
        if output.is_mask or layer.has_zero_background(output, channel):
            moments, values = _with_zeros(layer, output, moments, values)
        tables[output].add(output.own(channel), moments, values)
    for output in layer.outputs:
        if 2 * blanked[output] > with_data[output] and not output.is_mask:
            log.warning(
                f"--min-valid {output.rule.min_valid:g} blanked {blanked[output]} of the "
                f"{with_data[output]} pixels with data in the top level of "
                f"{join(layer.group, output.name)}. --min-valid 0 keeps them all."
            )
    return tables


def _summaries(
    ledger: Ledger, stage: Stage, index: int, step: int
) -> Iterator[tuple[Plane, Summary]]:
    """What the tasks of one stage say of each plane of a layer."""
    numbers = (stage.offsets[index] + np.flatnonzero(stage.occupied(index))).tolist()

    def read(number: int) -> list[Summary]:
        parcel = Parcel(ledger.storage, ledger.summary_key(stage.name, stage.name_of(number)))
        return [summary._replace(state=None) for summary in parcel.summaries(step)]

    for number, summaries in zip(numbers, ledger.storage.each(read, numbers), strict=True):
        task = stage.task(number)
        yield from zip(task.layer.planes(task.region[0]), summaries, strict=True)


def _with_zeros(
    layer: Layer, output: OutputVariable, moments: Moments, sample: np.ndarray
) -> tuple[Moments, np.ndarray]:
    """Count the valid zeros that no task had to look at."""
    sampled = math.prod(ceil_div(size, output.sample_step) for size in layer.levels[0])
    zeros = Moments(math.prod(layer.levels[0]) - moments.n)
    return moments.merge(zeros), np.pad(sample, (0, sampled - sample.size))
