"""Which files a folder, a glob or a text list names."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import urljoin

from ...errors import Refused
from ...model import limits
from ...storage import Entry, Location
from . import sidecars
from .files import Files

ACCEPTED = (
    "give a zarr store, a NetCDF file, a GeoTIFF, or a folder, glob, text list or VRT of GeoTIFFs."
)
_WILDCARD = re.compile(r"[*?[]")
EXTENSIONS = (".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".btf")


def search(location: Location, files: Files) -> tuple[list[str], dict[str, Entry], bool]:
    """The sorted tiles of a folder or glob, all the files seen, and whether it is a glob."""
    url = location.url
    if location.scheme.startswith("http"):
        raise Refused(f"{url} does not exist, and HTTP has no folders or globs: {ACCEPTED}")
    seen = _below(url, files)
    if tiles := [name for name in seen if name.lower().endswith(EXTENSIONS)]:
        return _counted(url, sorted(tiles)), seen, False
    parts = url.split("/")
    if seen or not _WILDCARD.search(url):
        exists = seen or (location.scheme == "file" and os.path.isdir(url))
        raise Refused(f"{url} {'holds no .tif file' if exists else 'does not exist'}: {ACCEPTED}")
    first = next(index for index, part in enumerate(parts) if _WILDCARD.search(part))
    found = set(_glob("/".join(parts[:first]), parts[first:], files, seen))
    if tiles := [name for name in found if not name.lower().endswith(sidecars.SUFFIXES)]:
        return _counted(url, sorted(tiles)), seen, True
    raise Refused(f"No file matches {url}: {ACCEPTED}")


def _below(folder: str, files: Files) -> dict[str, Entry]:
    """The files at any depth, but for hidden ones such as the ._x.tif that macOS leaves."""
    storage, prefix = files.locate(folder)
    seen = {}
    for entry in storage.scan(prefix):
        if "/." not in f"/{entry.key[len(prefix) :]}":
            seen[storage.url_of(entry.key)] = entry
        # Each tile may have its sidecars.
        if len(seen) > 5 * limits.TILES:
            raise Refused(
                f"{folder} holds over {5 * limits.TILES:,} files: give a glob or a list of tiles."
            )
    return seen


def _glob(
    folder: str, pattern: Sequence[str], files: Files, seen: dict[str, Entry]
) -> Iterator[str]:
    """Lists only the folders that can match, and adds their files to `seen`."""
    if pattern[0] == "**":
        below = _below(folder, files)
        seen |= below
        yield from (url for url in below if _fits(url[len(folder) + 1 :].split("/"), pattern))
    elif len(pattern) > 1 and not _WILDCARD.search(pattern[0]):
        yield from _glob(f"{folder}/{pattern[0]}", pattern[1:], files, seen)
    else:
        storage, prefix = files.locate(folder)
        entries, folders = storage.children(prefix)
        if len(pattern) == 1:
            here = {storage.url_of(entry.key): entry for entry in entries}
            seen |= here
            yield from (url for url in here if _fits([posixpath.basename(url)], pattern))
            return
        inner = [f"{folder}/{name}" for name in folders if _fits([name], pattern[:1])]
        for urls in storage.each(lambda url: list(_glob(url, pattern[1:], files, seen)), inner):
            yield from urls


def _fits(names: Sequence[str], pattern: Sequence[str]) -> bool:
    if not names or not pattern:
        return not names and not pattern
    if pattern[0] == "**":
        rest = pattern[1:] or ["*"]
        return any(_fits(names[skip:], rest) for skip in range(len(names)))
    if names[0].startswith(".") and not pattern[0].startswith("."):
        return False
    # A folder may really be called "tiles [2024]".
    same = names[0] == pattern[0] or fnmatch.fnmatchcase(names[0], pattern[0])
    return same and _fits(names[1:], pattern[1:])


def read_document(url: str, files: Files) -> bytes:
    """A list or a VRT."""
    if (entry := files.stat(url)) and entry.size > limits.LIST_BYTES:
        raise Refused(
            f"{url} is over the limit of {limits.LIST_BYTES // 2**20} MiB for a list or a VRT: "
            "give a folder or a glob."
        )
    return files.read(url)


def listed(url: str, data: bytes) -> list[str]:
    """The tiles of a text list: one a line, relative to the list's own folder."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused(f"The list {url} is not UTF-8 text: save it as UTF-8.") from None
    lines = (match[0].strip() for match in re.finditer(r"[^\r\n]+", text))
    names = _counted(url, (line for line in lines if line and not line.startswith("#")))
    if not names:
        raise Refused(f"{url} names no file: {ACCEPTED}")
    unquoted = (name[1:-1] if name[0] == name[-1] == '"' else name for name in names)
    return [resolve(url, name) for name in unquoted]


def _counted(url: str, names: Iterable[str]) -> list[str]:
    found = []
    for name in names:
        found.append(name)
        if len(found) > limits.TILES:
            raise too_many(url)
    return found


def refuse_mixed(url: str, urls: list[str]) -> None:
    """Workers get one location, whose kind tells the planner where they may run."""
    kinds = {name[:1] for name in urls}
    if len(kinds) > 1:
        other = next(name for name in urls if name[:1] != urls[0][:1])
        raise Refused(
            f"{url} mixes kinds of storage ({urls[0]} and {other}): put the tiles in one place."
        )


def too_many(url: str) -> Refused:
    return Refused(f"{url} names over {limits.TILES:,} tiles, the limit: convert it in parts.")


def resolve(owner: str, name: str, relative: bool = True) -> str:
    """The URL of a file that a list or a VRT names. GDAL's /vsis3/ and /vsicurl/ are understood."""
    if "\0" in name or len(name) > 4096:
        raise Refused(f"{owner} holds something that is no file name: {ACCEPTED}")
    name = re.sub(r"^/vsicurl(_streaming)?/", "", re.sub(r"^/vsis3(_streaming)?/", "s3://", name))
    if name.startswith("/vsi"):
        raise Refused(f"{owner} names {name}: give local paths, or s3:// or https:// URLs.")
    if "://" not in name and relative and not name.startswith(("/", "~/")):
        name = name.replace("\\", "/")
        if owner.startswith("http"):
            name = urljoin(owner, name)
        else:
            scheme = "s3:/" if owner.startswith("s3://") else ""
            folder = posixpath.dirname(owner.removeprefix(scheme))
            name = scheme + posixpath.normpath(f"{folder}/{name}")
    location = Location.parse(name)
    if location.scheme == "file" and not owner.startswith("/"):
        raise Refused(f"{owner} is remote and names the local file {name}: name it by its URL.")
    return location.url
