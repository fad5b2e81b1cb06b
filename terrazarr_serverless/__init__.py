"""Turn a raster of any size into a GeoZarr multiscale pyramid, with no cluster."""

import wrapt

from .api import (
    make_compressor,
    open_pyramid,
    points_to_geozarr,
    preview,
    publish,
    register_accessor,
    to_geozarr,
)
from .errors import Refused, RunFailed, TerrazarrError
from .version import __version__

__all__ = [
    "Refused",
    "RunFailed",
    "TerrazarrError",
    "__version__",
    "make_compressor",
    "open_pyramid",
    "points_to_geozarr",
    "preview",
    "publish",
    "to_geozarr",
]

# Whenever xarray is imported, before this package or after: workers and --help never need it.
wrapt.register_post_import_hook(register_accessor, "xarray")
