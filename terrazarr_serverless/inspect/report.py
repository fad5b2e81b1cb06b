"""What `info` says of a store, as plain values."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..pixels.classes import FRACTIONS_OF
from .labels import channel_label
from .pyramid import Pyramid, PyramidVariable, dims_of
from .statistics import class_counts, summarise


def describe(pyramids: Sequence[Pyramid]) -> dict[str, Any]:
    """The first pyramid's grid stands at the top too, for the usual store that has only one."""
    variables = {
        variable.key: _variable(variable)
        for pyramid in pyramids
        for variable in pyramid.variables.values()
        if FRACTIONS_OF not in variable.native.attrs
    }
    return {
        "store": pyramids[0].storage.url,
        **_grid(pyramids[0]),
        "exact": all(item["estimated_from_level"] is None for item in variables.values()),
        "variables": variables,
        "pyramids": {pyramid.path: _grid(pyramid) for pyramid in pyramids},
    }


def _grid(pyramid: Pyramid) -> dict[str, Any]:
    native = pyramid.levels[0]
    return {
        "levels": [{"level": level.number, "shape": level.shape} for level in pyramid.levels],
        "crs": pyramid.crs,
        "transform": native.transform,
        "bounds": native.bounds,
    }


def _variable(variable: PyramidVariable) -> dict[str, Any]:
    summary, native = summarise(variable), variable.native
    channels = summary.channels
    return {
        "dims": dims_of(native.array),
        "shape": native.array.shape,
        "dtype": variable.dtype.name,
        "nodata": next(iter(native.nodata), np.nan if variable.dtype.kind in "fc" else None),
        **{key: native.attrs.get(key) for key in ("units", "scale_factor", "add_offset")},
        "method": variable.method,
        "stats": summary.stats,
        "estimated_from_level": summary.estimated_from,
        "empty_channels": channels and _listed(variable, channels.empty),
        "constant_channels": channels and _listed(variable, channels.constant),
        "classes": _classes(variable, summary.stats.get("classes")),
        "class_fractions": next(
            (
                other.key
                for other in variable.pyramid.variables.values()
                if other.native.attrs.get(FRACTIONS_OF) == variable.name
            ),
            None,
        ),
    }


def _classes(
    variable: PyramidVariable, counts: Mapping[str, int] | None
) -> list[dict[str, Any]] | None:
    if counts is None:
        return None
    attrs = variable.native.attrs
    meanings = attrs.get("flag_meanings") or []
    meanings = meanings if isinstance(meanings, list) else str(meanings).split()
    # Beside flag_masks, a flag's value is only some bits of a pixel's.
    declared = [] if "flag_masks" in attrs else np.ravel(attrs.get("flag_values", [])).tolist()
    names = dict(zip(declared, meanings, strict=False))
    by_channel = class_counts(variable) if counts and variable.channel_shape else None
    return [
        {
            "value": value,
            "name": names.get(value),
            "count": count,
            "by_channel": None if by_channel is None else by_channel[..., index].tolist(),
        }
        for index, (value, count) in enumerate(
            zip(map(json.loads, counts), counts.values(), strict=True)
        )
    ]


def _listed(variable: PyramidVariable, chosen: np.ndarray) -> list[dict[str, Any]]:
    return [
        {"index": index, "label": channel_label(variable, tuple(index))}
        for index in np.argwhere(chosen).tolist()
    ]
