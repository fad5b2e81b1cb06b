"""Trials of a location, which `doctor` makes in the driver and in a worker."""

from __future__ import annotations

from ..errors import Denied, Fault
from ..storage import Location

ABSENT_IS_DENIED = "An absent key is denied"
_ABSENT = "_terrazarr/absent"


def try_access(location: Location, marker: str | None = None) -> str | None:
    """Read a byte there, after writing the object `marker` if one is named.

    In a folder on S3, also read an absent key. Returns the fault.
    """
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
        return _try_absent(location) if key and location.scheme == "s3" else None
    except Fault as fault:
        return str(fault)


def _try_absent(location: Location) -> str | None:
    """S3 tells a caller that a key is absent only if it may list, and a run must know."""
    try:
        location.open().read_if_present(_ABSENT, 0, 1)
    except Denied:
        return (
            f"{ABSENT_IS_DENIED} under {location.url} (403, not 404), so it cannot be told from a "
            "forbidden one: allow s3:ListBucket on the whole bucket, as list_whole_buckets of "
            "infra/aws does."
        )
    return None


def _first_key(location: Location) -> str | None:
    storage = location.open()
    if location.scheme == "file" and storage.stat(""):
        return ""
    # Listing comes first: a role may be denied the bare name of a prefix that it can read.
    for entry in storage.scan():
        return entry.key
    return "" if storage.stat("") else None
