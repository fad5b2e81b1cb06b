"""All that the page knows of a store. It reads no metadata itself, and nothing of _terrazarr/."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import Refused
from ..inspect.labels import channel_axes
from ..inspect.pyramid import LevelArray, Pyramid, PyramidVariable
from ..inspect.statistics import summarise
from ..view import captions
from ..view.choice import Choice, alpha_band, colour_bands, first_look, hiders, palette
from ..view.colours import class_colour, class_names, colour_range, ramp_colours
from .footprint import to_degrees
from .libraries import check_codec

Json = dict[str, Any]

_TIMES_SAMPLED = 32


def describe_scene(
    pyramids: Sequence[Pyramid], first: PyramidVariable, colormap: str | None
) -> Json:
    # Variables share these, and a long time axis is most of the page.
    shared: dict[str, dict[Any, int]] = {"labels": {}, "ramps": {}}
    variables = [
        _variable(first_look(variable, colormap), shared) | {"grid": number}
        for number, pyramid in enumerate(pyramids)
        for variable in pyramid.variables.values()
    ]
    return {
        "first": first.key,
        "grids": [_grid(pyramid) for pyramid in pyramids],
        "variables": variables,
        **{name: list(values) for name, values in shared.items()},
    }


def _grid(pyramid: Pyramid) -> Json:
    level = pyramid.levels[0]
    a, b, c, d, e, f = level.transform
    row, col = (size / 3 for size in level.shape)
    x, y = a * col + b * row + c, d * col + e * row + f
    degrees = to_degrees(pyramid.crs)
    return {
        "crs": pyramid.crs_name,
        "wkt": pyramid.attrs.get("proj:wkt2"),
        # proj4js knows fewer projections than PROJ: it is believed only if it agrees here.
        "check": [x, y, *degrees.transform(x, y)] if degrees else None,
        "transform": level.transform,
        "shape": level.shape,
    }


def _variable(look: Choice, shared: dict[str, dict[Any, int]]) -> Json:
    def place(kind: str, value: Any) -> int:
        return shared[kind].setdefault(value, len(shared[kind]))

    variable = look.variable
    levels = [_level(variable, level_array) for level_array in variable.level_arrays]
    masks = [hider.variable for hider in hiders(variable, look.channel)]
    return {
        "key": variable.key,
        "quantity": captions.quantity(look),
        "units": captions.units(variable),
        "method": variable.method,
        "mode": look.mode,
        "axes": [
            {"dim": axis.dim, "time": axis.is_time, "labels": place("labels", tuple(axis.labels))}
            for axis in channel_axes(variable)
        ],
        "channel": look.channel,
        "bands": colour_bands(variable) if look.mode == "rgb" else None,
        "alpha": alpha_band(variable),
        "mask": next((mask.key for mask in masks if mask is not variable), None),
        "ranges": _ranges(look),
        "ramp": place("ramps", ramp_colours(look)[:, :3].tobytes().hex()),
        "classes": _classes(look) if look.mode == "classes" else None,
        "codecs": sorted({name for level in levels for name in level["codecs"]}),
        "levels": levels,
    }


def _ranges(look: Choice) -> list[tuple[float, float]]:
    """A colour range for each channel of the axes that are no times, over all times."""
    variable, stats = look.variable, summarise(look.variable).channels
    axes = channel_axes(variable)
    times = [
        np.unique(np.linspace(0, axis.size - 1, _TIMES_SAMPLED, dtype=int)) if axis.is_time else [0]
        for axis in axes
    ]
    steps = (
        np.array(np.meshgrid(*times), int).reshape(len(axes), -1).T
        if axes
        else np.zeros((1, 0), int)
    )
    ranges = []
    for start in np.ndindex(*(1 if axis.is_time else axis.size for axis in axes)):
        channels = [tuple(channel) for channel in (steps + np.array(start, int)).tolist()]
        filled = [channel for channel in channels if stats is None or not stats.empty[channel]]
        found = [colour_range(look, at, variable.native) for at in filled or channels[:1]]
        ranges.append((min(low for low, _ in found), max(high for _, high in found)))
    return ranges


def _classes(look: Choice) -> list[tuple[int, str, tuple[int, ...]]]:
    """Each value that has a name or a colour, with both."""
    names, own = class_names(look.variable), palette(look.variable)
    named = (value for value in names if isinstance(value, int | float) and math.isfinite(value))
    values = {*map(int, named), *(int(text) for text in own if text.lstrip("-").isdecimal())}
    return [(n, names.get(n, ""), class_colour(n, own, list(names))) for n in sorted(values)]


def _level(variable: PyramidVariable, level_array: LevelArray) -> Json:
    array = level_array.array
    metadata: Json = array.metadata.to_dict()
    codecs: Any = metadata.get("codecs", ())
    is_sharded = bool(codecs) and codecs[0]["name"] == "sharding_indexed"
    sharding = codecs[0]["configuration"] if is_sharded else {}
    codecs = sharding.get("codecs", codecs)
    factor = level_array.level.cell_size[0] / variable.pyramid.levels[0].cell_size[0]
    is_plain = (
        codecs
        and codecs[0]["name"] == "bytes"
        and codecs[0].get("configuration", {}).get("endian") != "big"
        and sharding.get("index_location", "end") == "end"
        and [codec["name"] for codec in sharding.get("index_codecs", ())]
        in ([], ["bytes", "crc32c"])
        and array.metadata.encode_chunk_key((0, 0)) == "c/0/0"
        and level_array.axes == (array.ndim - 2, array.ndim - 1)
        and set((array.shards or array.chunks)[:-2]) <= {1}
        and math.isclose(factor, round(factor))
    )
    if not is_plain:
        raise Refused(
            f"The map page cannot read {array.path}, which another program laid out: convert the "
            "store with `run` first."
        )
    for codec in codecs[1:]:
        check_codec(codec["name"])
    return {
        "number": level_array.level.number,
        "path": array.path,
        "factor": round(factor),
        "shape": level_array.level.shape,
        "dtype": array.dtype.name,
        "chunk": level_array.chunk,
        "shard": array.shards[-2:] if array.shards else None,
        "codecs": [codec["name"] for codec in codecs[1:]],
        # As bytes, since JSON's numbers hold neither NaN nor every 64-bit integer.
        "fill": _hex([array.fill_value], array.dtype),
        "nodata": _hex(level_array.nodata, array.dtype),
        "valid": level_array.valid_range and [float(end) for end in level_array.valid_range],
        "packing": level_array.packing,
        "summed": variable.summed(level_array),
    }


def _hex(values: Sequence[Any], dtype: np.dtype) -> str:
    """Those that the dtype can hold."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [n for n in values if limits.min <= n <= limits.max and n == int(n)]
    return np.array(values, dtype.newbyteorder("<")).tobytes().hex()
