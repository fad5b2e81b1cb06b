"""A zarr hierarchy built in memory by zarr-python, to be uploaded in an order of our choosing."""

from __future__ import annotations

import base64
import struct
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore

from ..model.jsonio import strict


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

    def values(
        self, path: str, dims: Sequence[str], values: np.ndarray, attrs: dict[str, Any]
    ) -> None:
        """A small array in one chunk. A _FillValue among `attrs` is a plain number."""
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
        chunks = tuple(max(size, 1) for size in values.shape)
        array = self.array(path, dims, attrs, shape=values.shape, dtype=dtype, chunks=chunks)
        array[...] = values

    def consolidated(self) -> dict[str, bytes]:
        """Every object by key, with the metadata of all in the root's too."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self._store)
        return {key: buffer.to_bytes() for key, buffer in self._objects.items()}
