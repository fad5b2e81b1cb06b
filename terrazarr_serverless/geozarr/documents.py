"""A zarr hierarchy built in memory by zarr-python, to be uploaded in an order of our choosing."""

from __future__ import annotations

import base64
import functools
import json
import math
import struct
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore

from ..model.jsonio import strict
from ..model.keys import ROOT

_GROWING_CHUNK, _AXIS_CHUNK = 1024, 2**20
_EVERY_CHUNK = {"write_empty_chunks": True}
"""So that each replaces that of an earlier edition."""


def fill_attribute(value: Any, dtype: str | np.dtype) -> Any:
    """A _FillValue in the spelling that xarray reads from zarr v3."""
    kind = np.dtype(dtype).kind
    if kind == "c":
        return [fill_attribute(part, "f8") for part in (value.real, value.imag)]
    if kind == "f":
        return base64.b64encode(struct.pack("<d", float(value))).decode()
    return {"i": int, "u": int, "b": bool}.get(kind, strict)(value)


class Documents:
    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._store = MemoryStore(self._objects)

    def group(self, path: str, attrs: dict[str, Any]) -> None:
        """Create a group, or add to its attributes."""
        zarr.open_group(self._store, path=path, zarr_format=3).update_attributes(strict(attrs))

    def array(self, path: str, dims: Sequence[str], attrs: dict[str, Any], **form: Any) -> Any:
        return zarr.create_array(
            self._store, name=path, dimension_names=dims, attributes=strict(attrs), **form
        )

    def describe(self, path: str, attrs: dict[str, Any]) -> None:
        """Add to an array's attributes."""
        zarr.open_array(self._store, path=path, zarr_format=3).update_attributes(strict(attrs))

    def values(
        self,
        path: str,
        dims: Sequence[str],
        values: np.ndarray,
        attrs: dict[str, Any],
        growing: Collection[str] = (),
    ) -> None:
        """A small array. A _FillValue among `attrs` is a plain number.

        Along the `growing` dimensions its chunks do not depend on its length, so that a reader
        which holds an earlier edition's metadata can still read them.
        """
        if values.dtype.kind in "OSU":
            texts = [strict(item) for item in values.ravel().tolist()]
            texts = ["" if text is None else str(text) for text in texts]
            values = np.array(texts, np.dtypes.StringDType()).reshape(values.shape)
        attrs, dtype = (
            dict(attrs),
            values.dtype.newbyteorder("=") if values.dtype.kind != "T" else str,
        )
        fill = attrs.pop("_FillValue", None)
        if fill is not None and values.dtype.kind in "biufc":
            attrs["_FillValue"] = fill_attribute(fill, values.dtype)
        grows = [dim in growing for dim in dims]
        chunks = [max(size, 1) for size in values.shape]
        room = _GROWING_CHUNK // math.prod(n for n, g in zip(chunks, grows, strict=True) if not g)
        for axis in np.flatnonzero(grows):
            chunks[axis], room = max(room, 1), min(room, 16)
        # Format 1's chunks had the array's length. Other keys let those stay until the root moves.
        keys = {"name": "default", "separator": "." if any(grows) else "/"}
        form = {"chunks": chunks, "chunk_key_encoding": keys, "config": _EVERY_CHUNK}
        self.array(path, dims, attrs, shape=values.shape, dtype=dtype, **form)[...] = values

    def centres(
        self, path: str, size: int, origin: float, step: float, attrs: dict[str, Any]
    ) -> None:
        """The coordinate of an axis, made a chunk at a time, as it may be very long."""
        chunk, dims = min(size, _AXIS_CHUNK), (path.rpartition("/")[2],)
        form = {"shape": (size,), "dtype": "float64", "chunks": (chunk,)}
        array = self.array(path, dims, attrs, **form)
        for start in range(0, size, chunk):
            indices = np.arange(start, min(start + chunk, size))
            array[start : start + chunk] = origin + (indices + 0.5) * step

    def consolidated(self) -> dict[str, bytes]:
        """Every object by key, with the metadata of all in the root's too."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self._store)
        objects = {key: buffer.to_bytes() for key, buffer in self._objects.items()}
        # Indented, the root is half of what a browser fetches for its first picture.
        compact = functools.partial(json.dumps, separators=(",", ":"))
        return {
            key: compact(json.loads(data)).encode() if key.endswith(ROOT) else data
            for key, data in objects.items()
        }
