"""Names from a source become keys of the output, so each must stay in its place."""

from __future__ import annotations

from collections import Counter

from ..errors import Refused
from ..model import limits
from ..model.keys import HOME, ROOT, join
from ..model.source import Group, Source
from ..pixels.table import Table

_WRITTEN_BY_US = ("x", "y", "spatial_ref")
_LONGEST = 255


def check(source: Source) -> None:
    arrays = sum(len(_arrays(group)) for group in source.groups)
    if arrays > limits.VARIABLES:
        raise Refused(
            f"{source.name} has {arrays} variables, and at most {limits.VARIABLES} are converted: "
            "choose some with --variables or --groups."
        )
    pyramids = {group.path for group in source.groups if group.rasters}
    figures = _figures(source)
    for group in source.groups:
        parts = group.path.split("/") if group.path else []
        for depth, part in enumerate(parts):
            _check_name(part, "group", "--groups")
            if part.isdigit() and "/".join(parts[:depth]) in pyramids:
                raise Refused(
                    f"The group {group.path!r} has the name of a level of its parent's pyramid: "
                    "rename it."
                )
            if (path := "/".join(parts[: depth + 1])) in figures:
                raise Refused(
                    f"The group {path!r} has the name of a statistic of its parent's variable: "
                    "rename it, or leave it out with --groups."
                )
        taken = Counter([*_arrays(group), *(_WRITTEN_BY_US if group.rasters else ())])
        for name, uses in taken.items():
            _check_name(name, "variable", "--variables")
            if uses > 1:
                raise Refused(
                    f"The pyramid would have two arrays called {name!r}: rename the variable, or "
                    "leave it out with --variables."
                )
        for raster in group.rasters:
            for variable in raster.variables:
                _check_room_for_suffix(variable.name)
        if any({"x", "y"} & set(raster.channel_dims) for raster in group.rasters):
            raise Refused(
                f"{source.name} has a dimension x or y that is not spatial: rename it, or check "
                "--dims."
            )


def _figures(source: Source) -> set[str]:
    """The arrays of the statistics' store, which has the source's groups too."""
    kinds = Table((), 1).by_channel()
    return {
        join(group.path, f"{variable.name}_{kind}")
        for group in source.groups
        for raster in group.rasters
        for variable in raster.variables
        for kind in kinds
    }


def _check_room_for_suffix(name: str) -> None:
    room = _LONGEST - max(len(f"_{kind}") for kind in Table((), 1).by_channel())
    if len(name.encode()) > room:
        raise Refused(
            f"The variable name {name[:40]!r}… takes {len(name.encode())} bytes, and the folders "
            f"of its statistics leave it {room}: rename it, or leave it out with --variables."
        )


def _arrays(group: Group) -> list[str]:
    rasters = [variable.name for raster in group.rasters for variable in raster.variables]
    return rasters + [item.name for item in group.carried]


def _check_name(name: str, kind: str, flag: str) -> None:
    if (
        not name.strip(".")
        or name in (HOME, ROOT, ".zarray", ".zattrs", ".zgroup", ".zmetadata")
        or name.startswith("__")
        or not name.isprintable()
        or {"/", "\\"} & set(name)
        or len(name.encode()) > _LONGEST
    ):
        raise Refused(
            f"The {kind} name {name[:80]!r} cannot name a folder of a zarr store: rename it, or "
            f"leave it out with {flag}."
        )
