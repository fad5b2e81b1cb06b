"""Describes the assets of a STAC item, catalogue or search as one collection."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from ...errors import Refused
from ...model.source import Group, Source, Variable
from ...options import Options, flag_of
from ...storage import Location, Meter
from .. import opening
from ..cf import describe as cf
from ..collection import listing
from ..collection.files import Files
from ..collection.item import Item
from ..collection.join import join
from ..geotiff.describe import unopened
from .bands import stated, with_bands
from .catalogue import scenes_at
from .choice import HOLDERS, Chosen, chosen_assets
from .stamps import entries_of

_SHARED = ("long_name", "units", "scale_factor", "add_offset", "colormap")
"""The attributes of one file that hold for the others of its asset."""


def describe(location: Location, options: Options, meter: Meter) -> Source:
    name, files = location.url, opening.files_for(location, options, meter)
    for option in ("stack", "name_pattern"):
        if getattr(options, option):
            raise Refused(f"{flag_of(option)} does not apply to STAC, whose items have dates.")
    notices: dict[str, str] = {}
    scenes = scenes_at(name, files)
    chosen = chosen_assets(name, scenes, files, options, notices)
    urls = list(dict.fromkeys(each.url for each in chosen))
    listing.refuse_mixed(name, urls)
    source = _one_store(chosen, files, options) if len(scenes) == 1 else None
    if source is None:
        # Where scenes of one step overlap, the earliest lies on top, as in odc-stac.
        items = list(_items(chosen, files, options, notices))[::-1]
        source = join(
            name, items, replace(options, variables=None, group_by=options.group_by or "day")
        )
    given = options.storage_options("input")
    return replace(
        source,
        name=name,
        locations=(location, *(Location.parse(url, given) for url in urls)),
        notices=(*notices.values(), *source.notices),
    )


def _one_store(chosen: list[Chosen], files: Files, options: Options) -> Source | None:
    """An item that describes a pyramid, as `publish` writes, stands for it and adds no time."""
    if options.group_by or any(each.asset.kind != "pyramid" for each in chosen):
        return None
    parts = zip(*(each.url.split("/") for each in chosen), strict=False)
    root = "/".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, parts))
    paths = tuple(each.url[len(root) + 1 :] for each in chosen)
    if all(paths):
        if not (root.rpartition(":/")[2] and listing.is_zarr(root, files)):
            return None
        options = replace(options, groups=options.groups or paths)
    inner = set(options.variables or ()) - {each.asset.name for each in chosen}
    options = replace(options, variables=options.variables if inner else None)
    location = Location.parse(root, options.storage_options("input"))
    return opening.describe_zarr(location, options, files.meter, cf.describe)


def _items(
    chosen: list[Chosen], files: Files, options: Options, notices: dict[str, str]
) -> Iterator[Item]:
    whole = replace(options, variables=None)
    wanted = set(options.variables or (each.asset.name for each in chosen))
    inner = wanted - {each.asset.name for each in chosen}
    planned = _planned(
        [each for each in chosen if each.asset.name in wanted], files, whole, notices
    )
    opened: dict[tuple[str, bool], list[Item]] = {}
    for is_whole, given in (
        (True, whole),
        (False, replace(options, variables=tuple(inner) or None)),
    ):
        rest = (e for e in chosen if e not in planned and (e.asset.name in wanted) == is_whole)
        urls = list(dict.fromkeys(each.url for each in rest))
        for item in opening.open_items(urls, given, files.meter, notices):
            opened.setdefault((item.url, is_whole), []).append(item)
    for each in chosen:
        url, asset, time = each
        if each in planned:
            yield Item(url, planned[each], time, asset.name, ("rasterio",))
        for item in () if each in planned else opened.get((url, asset.name in wanted), ()):
            group, names = item.group, _names(item.group)
            inner.difference_update(names)
            if asset.name in wanted and not (
                asset.kind in HOLDERS and _holds_more(asset.kind, names)
            ):
                item = replace(item, group=with_bands(group, asset, url), variable=asset.name)
            yield replace(item, time=time)
    for name in sorted(inner):
        raise Refused(f"--variables names {name!r}, which is no asset and is in none: check it.")


def _names(group: Group) -> list[str]:
    return [variable.name for raster in group.rasters for variable in raster.variables]


def _holds_more(kind: str, names: list[str]) -> bool:
    return kind == "pyramid" or len(names) > 1


def _planned(
    chosen: list[Chosen], files: Files, options: Options, notices: dict[str, str]
) -> dict[Chosen, Group]:
    """The GeoTIFFs that need not be opened, since the catalogue gives their grids."""
    alike: dict[object, list[Chosen]] = {}
    for each in chosen:
        if each.asset.grid and len(each.asset.bands) == 1:
            alike.setdefault((each.asset.name, each.asset.bands), []).append(each)
    entries = entries_of((each.url for same in alike.values() for each in same), files)
    found = {}
    for same in alike.values():
        if not (model := _model(same, files, options, notices)):
            continue
        for each in same:
            assert each.asset.grid
            _, size, stamp = entries[each.url]
            found[each] = unopened(each.url, each.asset.grid, *model, options, 1, stamp, size)
    return found


def _model(
    same: list[Chosen], files: Files, options: Options, notices: dict[str, str]
) -> tuple[str, tuple[Variable, ...]] | None:
    """The dtype and the variable of assets that are described alike. None to open them all."""
    url, asset, _ = same[0]
    [band] = asset.bands
    if band.dtype and band.nodata is not None:
        return band.dtype, (stated(Variable("data"), band),)
    if len(same) == 1:
        return None
    [item] = opening.open_items([url], options, files.meter, notices)
    [raster] = item.group.rasters
    own = raster.variables[0]
    # A scale that only the file states may well be that file's alone.
    is_packed = "scale_factor" in own.attrs and band.scale is None
    if is_packed or raster.layout.masked or raster.layout.shape[:-2] != (1,):
        return None
    notices.setdefault(
        "model",
        f"The catalogue lacks the data type or nodata of {asset.name}, so all its files are taken "
        f"to be like {url}.",
    )
    attrs = {name: own.attrs[name] for name in _SHARED if name in own.attrs}
    return raster.layout.dtype, (stated(replace(own, attrs=attrs), band),)
