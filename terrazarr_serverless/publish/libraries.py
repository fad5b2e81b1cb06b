"""The JavaScript libraries that the page loads, each pinned by version and hash."""

from __future__ import annotations

import base64
import hashlib
import html
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..errors import Refused

CDN = "https://cdn.jsdelivr.net/npm"
VERSIONS = {"ol": "10.11.0", "proj4": "2.23.0", "numcodecs": "0.3.2"}
INSTALL = "npm install " + " ".join(f"{name}@{version}" for name, version in VERSIONS.items())


class Library(NamedTuple):
    package: str
    path: str
    integrity: str


LIBRARIES = {
    "style": Library(
        "ol", "ol.css", "sha384-Jpg1uvTciFJuHq+90Ly0/2SKRT9yS5OhbIN5FuFoFWji9fc44ok8xxO88CJi8Z5W"
    ),
    "ol": Library(
        "ol",
        "dist/ol.js",
        "sha384-rwbCGPbgxLkcQaFvIra1Vz3KBT1yBeF2/1VgLs/gCCNCJ61GHJGimHpkufVKcqap",
    ),
    "proj4": Library(
        "proj4",
        "dist/proj4.js",
        "sha384-KGba/0m6kKhwuERvWz69nrarKaRxkcEwit9R9pqp5+lKuLqW7TQDkWhbqEMCvo9/",
    ),
    "shared": Library(
        "numcodecs",
        "dist/chunk-INHXZS53.js",
        "sha384-pbc6toNbWy+ZCeTiyTTR6hfxJTxAb3KJrImcUZbJJs7oUS3bP2dJvz4Kg5Q/Ua7Z",
    ),
    "blosc": Library(
        "numcodecs",
        "dist/blosc.js",
        "sha384-RbuEwIulgsqjHB38C1QM0UbGPpxaCgTTR8ixQamUKm4dY8ASwBv4QlZEP5kEeTXe",
    ),
    "zstd": Library(
        "numcodecs",
        "dist/zstd.js",
        "sha384-dqvOatnjTdlmtmKKq7IwmUQjFBM9Lv6IdYqHrjFSaN//zi5oP5de/RAfESIv67iN",
    ),
}
_DECODERS = ("blosc", "zstd")
_BUILT_IN = ("gzip", "crc32c")


def check_codec(name: str) -> None:
    if name not in (*_DECODERS, *_BUILT_IN):
        raise Refused(
            f"The map page cannot decode the codec {name}: convert with the default compressor."
        )


def embed(folder: str) -> dict[str, str]:
    """The libraries in a local folder of npm packages, as data: URLs by their hashes."""
    root = Path(folder).expanduser()
    root = root / "node_modules" if (root / "node_modules").is_dir() else root
    remedy = f"run `{INSTALL}` in a folder, and give --libraries that folder."
    embedded = {}
    for package, path, integrity in LIBRARIES.values():
        file = root / package / path
        try:
            data = file.read_bytes()
        except OSError as error:
            raise Refused(f"{file}: {error.strerror}: {remedy}") from None
        if f"sha384-{base64.b64encode(hashlib.sha384(data).digest()).decode()}" != integrity:
            raise Refused(f"{file} is not that of {package} {VERSIONS[package]}: {remedy}")
        kind = "css" if path.endswith(".css") else "javascript"
        embedded[integrity] = f"data:text/{kind};base64,{base64.b64encode(data).decode()}"
    return embedded


def tags(folder: str | None, embedded: dict[str, str], codecs: Collection[str]) -> str:
    """The HTML that loads the libraries. Decoders are only named: the page fetches them."""
    lines = []
    for name, (package, path, integrity) in LIBRARIES.items():
        if name in _DECODERS and name not in codecs:
            continue
        if embedded and integrity not in embedded:
            raise Refused(f"The page does not carry {package}/{path}: give --libraries again.")
        home = f"{folder}/{package}" if folder else f"{CDN}/{package}@{VERSIONS[package]}"
        url = embedded.get(integrity) or html.escape(f"{home}/{path}")
        source = f'"{url}" integrity="{integrity}" crossorigin="anonymous"'
        if name == "style":
            lines.append(f'<link rel="stylesheet" href={source}>')
        elif package == "numcodecs":
            lines.append(f'<link rel="decoder" id="library-{name}" href={source}>')
        else:
            lines.append(f"<script src={source}></script>")
    return "\n".join(lines)
