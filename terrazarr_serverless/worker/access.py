"""Trials of a location, which `doctor` makes in the driver and in a worker."""

from __future__ import annotations

from ..errors import Fault
from ..storage import Location


def try_access(location: Location, marker: str | None = None) -> str | None:
    """Read a byte there, after writing the object `marker` if one is named. Returns the fault."""
    try:
        storage = location.open()
        if marker:
            storage.children(marker)
            storage.write(marker, b"doctor")
            key: str | None = marker
        elif location.scheme in ("http", "https"):
            key = next((k for k in ("zarr.json", ".zmetadata", "") if storage.stat(k)), None)
        else:
            key = _first_key(location)
        if key is None:
            return f"There is nothing at {location.url}: check the URL."
        storage.read(key, 0, 1)
    except Fault as fault:
        return str(fault)
    return None


def _first_key(location: Location) -> str | None:
    storage = location.open()
    if location.scheme == "file" and storage.stat(""):
        return ""
    # Listing comes first: a role may be denied the bare name of a prefix that it can read.
    for entry in storage.scan():
        return entry.key
    return "" if storage.stat("") else None
