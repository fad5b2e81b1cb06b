"""The manifest: a run's plan, by rule, as frozen values and as JSON."""

from __future__ import annotations

import base64
import json
import math
import zlib
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..errors import Corrupt, Refused
from ..model import jsonio
from ..model.layer import Layer, Storing, Windows

__all__ = ["FORMAT", "Layer", "LayerPlan", "Manifest", "Storing", "Windows"]

FORMAT = 2


@dataclass(frozen=True)
class LayerPlan:
    """A layer's share of the run."""

    layer: Layer
    windows: Windows
    occupied: str
    """One bit for each window, set if it has a task. A window that has had one keeps it."""
    occupied_slabs: str | None = None
    """The same for the tasks of the layer's prepass. None if there is none, or all have one."""
    epoch: int = 0
    """Part of every digest. It goes up when all must be made again though no input changed."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What an update must find unchanged, beside the layer: its place, dimensions and packing."""
    usage: str = ""
    """A hash of `Raster.usage`."""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    turn: str
    """Names the right to write: see `ledger.turns`. It is first in the JSON, so that one short
    read tells whether it is still ours.
    """
    run: str
    """Names the records. An update keeps it."""
    format: int
    written_by: str
    source: str
    source_fingerprint: str
    """A hash of the source's attributes and coordinates."""
    inputs_fingerprint: str = ""
    """A hash of all tasks' digests."""
    options: dict[str, Any]
    storing: Storing
    folders: tuple[str, ...]
    """Every folder of levels or of other variables that the run writes."""
    groups: tuple[str, ...]
    names: tuple[str, ...] = ()
    """Of all arrays that it writes in the folders of levels."""
    edition: int = 1
    prunes: bool = False
    """Whether earlier editions have objects that no task of this one owns."""
    void: Literal["deleting", "copying"] | None = None
    """Set while the output's objects are no run's, which this manifest then only names."""
    parts: tuple[LayerPlan, ...]

    def dumps(self) -> bytes:
        fields = jsonio.strict(self)
        fields["source_print"] = fields.pop("source_fingerprint")
        return jsonio.dumps(fields)

    @classmethod
    def parse(cls, data: bytes, url: str) -> Manifest:
        try:
            fields = json.loads(data)
            if fields["format"] > FORMAT:
                raise Refused(
                    f"{url} was written by terrazarr-serverless {fields['written_by']}, in a "
                    "newer format: upgrade to that version."
                )
            if fields["format"] == 1:
                _from_format_1(fields)
            fields["source_fingerprint"] = fields.pop("source_print")
            return jsonio.load(cls, fields)
        except Refused:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Corrupt(
                f"{url} is damaged: remove the output yourself, or choose another."
            ) from error


def _from_format_1(fields: dict[str, Any]) -> None:
    del fields["pixel_print"]
    fields["turn"] = fields["run"]
    # It could not tell a fill value of 0 from none.
    fields["options"]["fill_value"] = fields["options"]["fill_value"] or None
    for layer in (part["layer"] for part in fields["parts"]):
        if settings := layer.pop("cloud"):
            layer["prepass"] = {"name": "bucket", **settings}


def pack_bits(bits: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(bits).tobytes())).decode()


def unpack_bits(text: str, shape: tuple[int, ...]) -> np.ndarray:
    packed = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.unpackbits(packed, count=math.prod(shape)).view(bool).reshape(shape)
