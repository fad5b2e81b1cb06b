"""Describes a GeoTIFF, or a folder, glob, list or VRT of them, for the planner."""

from __future__ import annotations

import codecs
import hashlib
import json
import math
import re

import numpy as np

from ...errors import Refused
from ...model.grid import Grid
from ...model.source import Group, Layout, Raster, Source, Variable
from ...options import Options, flag_of
from ...storage import Location, Meter
from . import listing, tiff
from .files import Files
from .header import read_headers
from .inventory import MosaicInventory
from .item import held, parse_number
from .mosaic import Mosaic, assemble
from .sidecars import Folder
from .variables import control_points, doubt_of_nodata, file_nodata, variables
from .vrt import read_vrt

_NAMES = ("x", "y", "band", "band_name", "band_units", "data", "mask", "spatial_ref")


def describe(location: Location, options: Options, meter: Meter) -> Source:
    notices: dict[str, str] = {}
    # With the storage options even if it is local, since a local list may name tiles on S3.
    files = Files(Location(location.url, options.storage_options("input")), meter)
    mosaic, read = _find(location, files, options, notices)
    for name in ("dims", "groups"):
        if getattr(options, name) is not None:
            raise Refused(f"{flag_of(name)} does not apply to GeoTIFFs: leave it out.")
    if options.stack in _NAMES:
        raise Refused(
            f"--stack {options.stack} takes a name that is in use: give another, such as time."
        )
    if options.stack and any(piece.mask for piece in mosaic.pieces):
        notices["mask"] = (
            "The files' masks count in overviews and statistics, but a stack has no variable "
            "`mask`: level 0 shows masked pixels as they are stored."
        )
    header = mosaic.header
    found, carried = variables(mosaic, options)
    if options.nodata is None and (doubt := doubt_of_nodata(header, options)):
        notices["nodata"] = doubt
    by_points = header.transform is None and bool(header.gcps)
    transform = None if header.transform is None else header.transform[:6]
    crs = header.crs.to_wkt(version="WKT2_2019") if header.crs and not by_points else None
    group = Group(
        "",
        Grid(*header.shape, transform, crs),
        (_raster(mosaic, found, options),),
        carried,
        control_points=control_points(header) if by_points else None,
    )
    locations = tuple(_located(url, options) for url in dict.fromkeys(read))
    return Source(location.url, (group,), locations, tuple(notices.values()), ("rasterio",))


def _located(url: str, options: Options) -> Location:
    return Location.parse(url, options.storage_options("input"))


def _find(
    location: Location, files: Files, options: Options, notices: dict[str, str]
) -> tuple[Mosaic, list[str]]:
    """The raster, and the URLs that an output must keep clear of."""
    url = location.url
    if not files.stat(url):
        urls, seen, is_glob = listing.search(location, files)
        tiles = read_headers(urls, Folder(files, seen), notices)
        return assemble(tiles, options), urls if is_glob else [url]
    head = files.read(url, 1024).removeprefix(codecs.BOM_UTF8)
    if head[:4] in tiff.MAGIC:
        return assemble(read_headers([url], Folder(files), notices), options), [url]
    if b"<VRTDataset" in head:
        if options.stack:
            raise Refused("--stack does not apply to a VRT: give a glob or a list of the files.")
        mosaic = read_vrt(url, files, notices)
        return mosaic, [url, *(piece.url for piece in mosaic.pieces)]
    if not head:
        raise Refused(f"{url} is empty: {listing.ACCEPTED}")
    if re.search(rb"[\x00-\x08]", head) or url.lower().endswith(listing.EXTENSIONS):
        raise Refused(f"{url} is neither a known raster nor UTF-8 text: {listing.ACCEPTED}")
    urls = listing.listed(url, listing.read_document(url, files))
    name = urls[0].rpartition("/")[2]
    if not name.lower().endswith(listing.EXTENSIONS) and not (
        len(name.encode()) < 256 and files.stat(urls[0])
    ):
        raise Refused(
            f"{url} is no raster, and as a list of one file a line it starts with {name[:60]!r}, "
            f"which does not exist: {listing.ACCEPTED}"
        )
    listing.refuse_mixed(url, urls)
    return assemble(read_headers(urls, Folder(files), notices), options), [url, *urls]


def _absent(mosaic: Mosaic, nodata: int | float | None) -> int | float:
    """The value of pixels that no file stores."""
    dtype, gap = np.dtype(mosaic.header.dtype), mosaic.gap()
    if not gap and all(piece.transparent is None for piece in mosaic.pieces):
        return parse_number(mosaic.pieces[0].sparse) or 0
    if nodata is not None:
        return held(nodata, dtype) or 0
    if dtype.kind in "fc":
        return math.nan
    if mosaic.masked:
        return 0
    backgrounds = {held(band.background, dtype) or 0 for band in mosaic.header.bands}
    if len(backgrounds) > 1:
        raise Refused(
            f"The bands of {mosaic.header.url} differ in their background, the nodata value that "
            "they hide: give one value with --nodata."
        )
    if not (background := backgrounds.pop()) and gap:
        raise Refused(
            f"The tiles leave a gap (at row {gap[0]}, column {gap[1]}), and {dtype} without "
            "nodata cannot show one: give --nodata VALUE."
        )
    return background


def _raster(mosaic: Mosaic, found: tuple[Variable, ...], options: Options) -> Raster:
    header, dtype = mosaic.header, np.dtype(mosaic.header.dtype)
    given = file_nodata(header, options) if options.nodata is None else options.nodata
    nodata = None if isinstance(given, str) else given
    absent = _absent(mosaic, nodata)
    layers = (len(mosaic.labels),) if mosaic.labels else ()
    block, overread = mosaic.block()
    layout = Layout(
        reader="geotiff",
        location=_located(mosaic.pieces[0].url, options),
        shape=(*layers, len(header.bands), *header.shape),
        dtype=dtype.name,
        block=(*(1 for _ in layers), *block),
        overread=overread,
        masked=mosaic.masked,
        alpha=header.alpha,
        detail={
            "nodata": str(held(nodata, dtype)),
            "absent": str(absent),
            # So that a resume tells tiles that were moved or put in another order.
            "pieces": hashlib.sha256(json.dumps(mosaic.pieces).encode()).hexdigest()[:32],
        },
    )
    dims = (options.stack, "band") if options.stack else ("band",)
    return Raster(layout, dims, found, MosaicInventory(mosaic, absent), absent)
