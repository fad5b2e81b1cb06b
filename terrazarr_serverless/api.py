"""The Python interface."""

from __future__ import annotations

import functools
import logging
import os
import posixpath
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .errors import Refused, one_line
from .executors.session import workers
from .options import Options
from .storage import Location

if TYPE_CHECKING:
    import xarray as xr
    from zarr.codecs import BloscCodec

log = logging.getLogger(__name__)


def to_geozarr(
    data: xr.DataArray | xr.Dataset | xr.DataTree | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    max_retries: int | None = None,
    crs_groups: Iterable[str] | None = None,
    gcp_group: str | None = None,
    store: Any = None,
    **options: Any,
) -> xr.DataTree:
    """Write `data` as a GeoZarr pyramid at `output`, and return that as a lazy DataTree.

    `options` are the command's flags with underscores, such as `chunk_size=256`,
    `method={"height": "max"}`, `nodata=0`, `resume=True` or `backend="aws_lambda"`.
    `compressor` also takes a zarr codec, or None for no compression. The named keywords are
    terrazarr's: `max_retries` is `retries`, `store` stands for `output` if it has a URL, and
    `crs_groups` and `gcp_group` only bring a notice.

    Raises `Refused` before anything is written, or `RunFailed` for a run that can be resumed.
    """
    if gcp_group is not None:
        log.warning("gcp_group is ignored: as in terrazarr, nothing is reprojected.")
    if crs_groups:
        log.warning("crs_groups is ignored: each group keeps its own CRS, or takes that of crs.")
    if max_retries is not None:
        options.setdefault("retries", max_retries)
    if "compressor" in options:
        options["compressor"] = _one_codec(options["compressor"])
    if store is not None:
        output = _url_of(store, options)
    settled = _with_groups_of(data, Options.of(options))
    with workers(settled) as pool:
        from .driver.conversion import Conversion

        conversion = Conversion(data, output, settled, pool.backend.capacity)
        _note_groups_left_out(data, settled)
        conversion.run(pool)
    return open_tree(conversion.output)


def _one_codec(compressor: Any) -> Any:
    """terrazarr passes `compressor` on as zarr's `compressors`, which has more spellings."""
    if isinstance(compressor, list | tuple):
        if len(compressor) > 1:
            raise Refused(f"compressor holds {len(compressor)} codecs: give one, or None.")
        compressor = compressor[0] if compressor else None
    if compressor == "auto":
        from zarr.codecs import ZstdCodec

        return ZstdCodec()
    return "none" if compressor is None else compressor


def _with_groups_of(data: Any, options: Options) -> Options:
    if options.groups is None or isinstance(data, str | os.PathLike) or _is_tree(data):
        return options
    if options.groups != ("/",):
        log.warning(f"groups is ignored: a {type(data).__name__} is a single group.")
    return replace(options, groups=None)


def _note_groups_left_out(data: Any, options: Options) -> None:
    """terrazarr copies them, so someone who moves over would miss them."""
    if options.groups is None or not _is_tree(data):
        return
    from .sources.cf.tree import listed, within

    chosen = [name.strip("/") for name in options.groups]
    paths = (path for path, node in data.subtree_with_keys if node.data_vars)
    left_out = [p for p in paths if not any(within(p.strip("."), name) for name in chosen)]
    if left_out:
        log.warning(
            f"groups leaves out {listed(left_out)}, where terrazarr would copy them: name them "
            "too, to have them in the output."
        )


def _is_tree(data: Any) -> bool:
    import xarray as xr

    return isinstance(data, xr.DataTree)


def points_to_geozarr(
    data: xr.Dataset | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    resolution: float,
    **options: Any,
) -> xr.DataTree:
    """Grid points into cells of `resolution`, and write their pyramid as `to_geozarr` does.

    `data` has `x` and `y` along a dimension of points. `method` is "first" or "mean".
    """
    return to_geozarr(data, output, resolution=resolution, **options)


def open_tree(location: Location) -> xr.DataTree:
    """A finished pyramid, with no pixel read."""
    import xarray as xr
    from zarr.storage import LocalStore

    from .storage.zarr_store import PortableStore

    is_local = location.scheme == "file"
    store: Any = LocalStore(location.url, read_only=True) if is_local else PortableStore(location)
    opened = functools.partial(xr.open_groups, store, engine="zarr", consolidated=True)
    try:
        groups = opened()
    except ValueError as error:
        # Times such as "months since" are carried as they are, and must not fail a finished run.
        groups = opened(decode_times=False)
        log.warning(f"The returned tree holds times as numbers: {one_line(error)}")
    try:
        return xr.DataTree.from_dict(groups)
    except ValueError:
        # In a file, a group may have a `time` of its own below another. In a DataTree it may not.
        parents = {posixpath.dirname(path) for path in groups if path != "/"}
        log.warning(
            "The returned tree lacks the variables of groups that have children, as those differ "
            "from them in a dimension. The store has them all: read it with xarray.open_groups."
        )
        bare = {path: xr.Dataset(attrs=groups[path].attrs) for path in parents}
        return xr.DataTree.from_dict(groups | bare)


def _url_of(store: Any, options: dict[str, Any]) -> str:
    """Where a zarr store lies, if workers can get there with no keys but their own."""
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(store, str | os.PathLike):
        return os.fspath(store)
    if isinstance(store, LocalStore):
        return os.fspath(store.root)
    if isinstance(store, FsspecStore) and "s3" in store.fs.protocol:
        settings = {k: v for k, v in store.fs.storage_options.items() if k != "asynchronous"}
        if set(settings) <= {"profile", "endpoint_url", "requester_pays"}:
            options.setdefault("output_options", settings)
            return f"s3://{store.path}"
    raise Refused(
        f"Workers cannot reach this {type(store).__name__} by a URL alone: drop store=, and give "
        "output as a path or an s3:// URL, with output_options for a profile or an endpoint."
    )


def make_compressor(name: str = "zstd", clevel: int = 3) -> BloscCodec | None:
    """A value for `compressor`: Blosc with byte shuffle, or None for the name "none"."""
    from zarr.codecs import BloscCodec

    checked = Options(compressor=name or "none", clevel=clevel)
    if checked.compressor == "none":
        return None
    return BloscCodec(cname=checked.compressor, clevel=checked.clevel, shuffle="shuffle")  # type: ignore[arg-type]


class Accessor:
    """`obj.terrazarr` of a DataArray, a Dataset or a DataTree."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def to_geozarr(self, output: str | os.PathLike[str], **options: Any) -> xr.DataTree:
        """See `terrazarr_serverless.to_geozarr`."""
        return to_geozarr(self._data, output, **options)


def register_accessor(xarray: Any) -> None:
    for kind in ("dataarray", "dataset", "datatree"):
        getattr(xarray, f"register_{kind}_accessor")("terrazarr")(Accessor)
